"""What gunicorn and Celery import. The runtime is in the middle of a run when they fork."""

import os
from pathlib import Path

from celery import Celery

from tests.scheduling.forking.host import act_here, in_background, until

if os.environ.get("SERVING"):
    act_here("import")
    in_background("hold", run_id="held")
    until(Path("holding").exists)


def application(environ, start_response):
    name = act_here(environ["PATH_INFO"].strip("/"))
    start_response("200 OK", [])
    return [name.encode()]


celery = Celery(broker="filesystem://")
celery.conf.broker_transport_options = {
    "data_folder_in": "queue",
    "data_folder_out": "queue",
    "polling_interval": 0.05,
}
task = celery.task(act_here, name="act")


if __name__ == "__main__":
    for name in "abcd":
        task.delay(name)
