"""Links that log in and open a project's next image. They are signed with the account's API key."""

import hmac
import time

LINK_ROUTE = "/maskloop/label/"
LINK_LIFETIME_S = 600


def label_url(studio_url: str, api_key: str, project_id: int, lifetime_s: int = LINK_LIFETIME_S) -> str:
    expiry_s = int(time.time()) + lifetime_s
    return f"{studio_url}{LINK_ROUTE}{project_id}/{expiry_s}/{_signature(api_key, project_id, expiry_s)}"


def is_valid(api_key: str, project_id: int, expiry_s: int, signature: str) -> bool:
    return (
        hmac.compare_digest(signature, _signature(api_key, project_id, expiry_s)) and time.time() < expiry_s
    )


def _signature(api_key: str, project_id: int, expiry_s: int) -> str:
    return hmac.new(api_key.encode(), f"label {project_id} {expiry_s}".encode(), "sha256").hexdigest()[:32]
