"""A scripted stand-in for a coding agent: it reads its prompt, and knows one repair."""

import json
import sys
from pathlib import Path

if "FAIL: test_even_count" not in sys.stdin.read():
    sys.exit("The prompt shows no failure that I know how to repair.")

source = Path("stats.py")
repaired = "return (ordered[middle] + ordered[~middle]) / 2"
source.write_text(source.read_text().replace("return ordered[middle]", repaired))
print("The median of an even count is the mean of the two middle values.")
print(
    json.dumps({"confidence": 0.9, "artifacts": [{"kind": "code_change", "files": [source.name]}]})
)
