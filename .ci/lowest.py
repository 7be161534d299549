"""Prints pip constraints that pin each dependency to the lowest version that we allow."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = [each for name in extras.keys() - {"demo", "dev", "bench"} for each in extras[name]]
for requirement in sorted(project["dependencies"] + for_users):
    if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{found[1]}=={found[2]}")
# For the tests: the SDK that goes with that API, and the older of the two Sentry SDKs.
print("opentelemetry-sdk==1.27\nsentry-sdk<3")
