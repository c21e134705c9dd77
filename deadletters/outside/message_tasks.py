"""Says which task each queue message is, so that no message is folded into another's letter.

Publishers use an id twice, and one message may die in two queues. So a message joins a task only
if it is that task's replay, and otherwise gets a task id that no other has.
"""

from deadletters.outside.records import MessageRecord
from deadletters.search import run_id_stem
from evidence.models import Run
from evidence.values import digest


def run_id_of(record: MessageRecord) -> str:
    """The id by which the message is known again. Those of its copies begin with it."""
    unique = digest([record.source, record.fingerprint])[:16]
    first = f"{run_id_stem(record.task_id)}~{unique}"
    if record.copy_number == 1:
        return first
    return f"{first}.{record.copy_number}"


def assign(new: dict[str, MessageRecord]) -> None:
    """Set the task ids of these new records, which are given by their run ids."""
    own_ids = [record.task_id for record in new.values()]
    same_ids = Run.objects.reported().filter(task_id__among=own_ids)
    taken = set(same_ids.values_list("source", "task_id"))
    for run_id, record in new.items():
        if (record.source, record.task_id) in taken:
            record.task_id += "~" + run_id.partition("~")[2]
        taken.add((record.source, record.task_id))
