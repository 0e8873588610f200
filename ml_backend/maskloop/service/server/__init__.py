"""The backend that Label Studio calls: clicks, pre-labels and webhooks, plus the project page."""
