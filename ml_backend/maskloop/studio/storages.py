"""Giving Label Studio images to show: as uploads, or as folders that it serves in place."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from maskloop.studio.api import ONCE, Studio


def upload_images(studio: Studio, project_id: int, paths: Sequence[Path]) -> list[str]:
    """Store the images without making tasks of them, and return their URLs."""
    with ExitStack() as stack:
        files = {
            f"image{n}": (path.name, stack.enter_context(path.open("rb"))) for n, path in enumerate(paths)
        }
        # The SDK's import takes no files.
        route = f"/api/projects/{project_id}/import?commit_to_project=false"
        ids = studio.request("POST", route, files=files)["file_upload_ids"]
    with studio.sdk("list the uploads") as sdk:
        stored = {upload.id: upload.file for upload in sdk.files.list(project_id, ids=str(ids))}
    sub_path = studio.public_url.path.rstrip("/")
    return [f"{sub_path}/data/{quote(stored[id])}" for id in ids]


def allow_reading(studio: Studio, project_id: int, folders: Sequence[Path]) -> None:
    """Label Studio serves a local file only if a storage of the project contains it."""
    with studio.sdk("serve the folders of images") as sdk:
        allowed = {Path(storage.path) for storage in sdk.import_storage.local.list(project=project_id)}
        for folder in [each for each in folders if each not in allowed]:
            sdk.import_storage.local.create(
                project=project_id,
                path=str(folder),
                title="maskloop up",
                regex_filter="(?!)",  # matches nothing, so that the Sync button cannot add the images again
                use_blob_urls=True,
                request_options=ONCE,
            )
