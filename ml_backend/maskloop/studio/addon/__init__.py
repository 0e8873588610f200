"""The add-on for Label Studio's editor, and what loads it into a Label Studio server.

This folder imports nothing else of maskloop, so that it can be mounted alone in Label Studio's container.
"""

from pathlib import Path

SCRIPTS = Path(__file__).parent
SCRIPTS_ROUTE = "/maskloop/addon/"
PLAIN_TASKS_ROUTE = "/addon/plain-tasks"  # on the backend
