"""Small files as other systems write them."""

SQS = """{"Messages": [{"MessageId": "m-1", "ReceiptHandle": "r", "Body": "{\\"order\\": 7}",
  "Attributes": {"ApproximateReceiveCount": "5", "SentTimestamp": "1793377800000",
                 "DeadLetterQueueSourceArn": "arn:aws:sqs:eu-west-1:000000000000:orders"}}]}
"""

RABBITMQ = """[{"payload": "AAH/", "payload_encoding": "base64", "exchange": "dlx",
  "routing_key": "dead",
  "properties": {"headers": {"x-death": [{"queue": "invoices", "reason": "delivery_limit",
    "count": 1, "time": 1793377800, "exchange": "billing", "routing-keys": ["invoice.due"]}]}}}]
"""

FLOWER = """{"t-1": {"name": "shop.renew", "state": "FAILURE", "args": "(7, 'abc...')",
         "kwargs": "{}", "exception": "TimeoutError()", "retries": 3, "failed": 1793377800.5},
 "t-2": {"name": "shop.renew", "state": "SUCCESS", "args": "(8,)", "kwargs": "{}"}}
"""

NO_SOURCE = """{"taskId": "a-1", "originalPayload": {"order": 7},
 "enqueuedAt": "2026-10-30T16:30:00Z",
 "failureReason": {"stage": "tool_call", "errorCode": "E", "errorMessage": "x", "retryCount": 3},
 "executionTrace": {"completedSteps": [], "lastCheckpoint": null}, "status": "pending_review"}
"""

JOBS = """{"job": {"id": 41, "data": {"order": 7}}, "errors": [{"text": "No card, José"}], \
"tries": 3, "at": 1793377800000, "done": ["charge", "mail"]}
{"job": {"id": 42, "data": {"order": 8}}, "errors": null, "at": "2026-10-30T18:30:00+02:00"}
"""
JOB_FIELDS = {
    "taskId": "job.id",
    "originalPayload": "job.data",
    "errorMessage": "errors[0].text",
    "retryCount": "tries",
    "enqueuedAt": "at",
    "completedSteps": "done",
}

TABLE = """id,data,error,tries,failed at,done
41,"{""order"": 7}","No card, José",3,1793377800,charge|mail
42,"{""order"": 8}",,,2026-10-30 16:30:00+00,
"""
TABLE_FIELDS = {
    "taskId": "id",
    "originalPayload": "data",
    "errorMessage": "error",
    "retryCount": "tries",
    "enqueuedAt": "failed at",
    "completedSteps": "done",
}


def flags(fields):
    return [f"--field={name}={path}" for name, path in fields.items()]
