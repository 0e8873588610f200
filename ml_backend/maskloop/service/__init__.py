"""The long-running part: the backend that Label Studio calls, its workers, and their schedule."""
