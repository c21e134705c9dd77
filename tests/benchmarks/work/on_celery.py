import os
import sys
import warnings

import dj_database_url
import django
from celery import Celery
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django_celery_results"],
    DATABASES={"default": dj_database_url.parse(os.environ["PEER_URL"], conn_max_age=None)},
)
os.environ["DJANGO_SETTINGS_MODULE"] = "configured above"  # switches Celery's Django fix-up on
django.setup()
app = Celery("bench", broker=os.environ["PEER_BROKER"], backend="django-db")
app.conf.update(CELERY_DB_REUSE_MAX=10**9, CELERYD_PREFETCH_MULTIPLIER=16)


@app.task(name="step")
def step():
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    call_command("migrate", verbosity=0)
    print("ready", flush=True)
    sys.stdout = sys.stderr
    app.worker_main(["--quiet", "worker", "--concurrency=3", "--loglevel=error"])
