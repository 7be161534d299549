"""A log line as text, or as JSON. The parent process uses it too, so it needs no library."""

import json
import logging
from datetime import UTC, datetime

# The attribute of a record that holds its job's id, actor, queue and attempt.
JOB = "shop_job"


class TextLines(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        line, job = super().formatMessage(record), getattr(record, JOB, None)
        return f"{line} [job {job['job_id']}]" if job and job["job_id"] not in line else line


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, JOB, {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(level: int, as_json: bool) -> None:
    """A host's own handlers stay. JSON applies to those of them that print to a terminal too."""
    handler = logging.StreamHandler()
    handler.setFormatter(TextLines())
    logging.basicConfig(level=level, handlers=[handler])
    if as_json:
        logging.captureWarnings(True)
        for logger in (logging.root, *logging.root.manager.loggerDict.values()):
            for each in getattr(logger, "handlers", ()):
                if type(each) is logging.StreamHandler:
                    each.setFormatter(JsonLines())
