import base64
import os

import pytest

from maskloop.studio import downloads
from maskloop.studio.api import Studio
from maskloop.studio.catalog import ServedImages
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.workspace import ProjectKey
from maskloop_core.errors import UnreadableImageError

PROJECT = ProjectKey(1, 1)
TOKEN = "a" * 40


@pytest.fixture
def jpeg(demo):
    return demo.samples[0].path.read_bytes()


def test_private_hosts_are_refused_until_allowed(file_server, jpeg, tmp_path):
    server = file_server()
    url = server.publish("田 1.jpg", jpeg)
    for spelling in (url, url.replace("127.0.0.1", "localhost")):
        with pytest.raises(UnreadableImageError, match="MASKLOOP_ALLOWED_IMAGE_HOSTS"):
            ImageFetcher(None, tmp_path).fetch(spelling, PROJECT, 1)
    assert server.requests == []

    fetcher = ImageFetcher(None, tmp_path, frozenset({"127.0.0.1"}))
    assert fetcher.fetch(url, PROJECT, 1).read_bytes() == jpeg
    fetcher.fetch(url, PROJECT, 1)
    assert len(server.requests) == 1


def test_a_redirect_cannot_lead_to_a_host_that_is_not_allowed(file_server, jpeg, tmp_path):
    allowed, hidden = file_server(), file_server()
    target = hidden.publish("a.jpg", jpeg).replace("127.0.0.1", "localhost")
    with pytest.raises(UnreadableImageError, match="private host"):
        ImageFetcher(None, tmp_path, frozenset({"127.0.0.1"})).fetch(
            f"{allowed.url}/?redirect={target}", PROJECT, 1
        )
    assert hidden.requests == []


@pytest.mark.parametrize(
    "form", ["{path}", "file://{path}", "/data/local-files/?d={path}", "/data/local-files/?d=../secret.jpg"]
)
def test_task_urls_cannot_read_local_files(form, jpeg, tmp_path):
    (secret := tmp_path / "secret.jpg").write_bytes(jpeg)
    (root := tmp_path / "served").mkdir()
    with pytest.raises(UnreadableImageError):
        ImageFetcher(None, tmp_path / "cache", served=ServedImages(root)).fetch(
            form.format(path=secret), PROJECT, 1
        )


def test_the_token_goes_to_label_studio_media_alone(file_server, jpeg, tmp_path):
    studio, other = file_server(), file_server()
    studio.publish("data/upload/1/a.jpg", jpeg)
    fetcher = ImageFetcher(Studio(studio.url, TOKEN), tmp_path, frozenset({"127.0.0.1"}))

    fetcher.fetch("/data/upload/1/a.jpg", PROJECT, 1)
    fetcher.fetch(f"{studio.url.replace('127.0.0.1', 'localhost')}/data/upload/1/a.jpg", PROJECT, 1)
    foreign = fetcher.fetch(other.publish("data/upload/1/a.jpg", jpeg + b"another site's"), PROJECT, 1)
    assert foreign.read_bytes().endswith(b"another site's")
    fetcher.fetch(other.publish("b.jpg", jpeg), PROJECT, 1)
    with pytest.raises(UnreadableImageError):
        fetcher.fetch("/data/upload/../../api/current-user/token", PROJECT, 1)

    assert studio.requests == [("/data/upload/1/a.jpg", f"Token {TOKEN}")] * 2 + [("/user/login/", None)]
    assert other.requests == [("/data/upload/1/a.jpg", None), ("/b.jpg", None)]


def test_a_cloud_uri_is_presigned_by_label_studio_and_fetched_without_the_token(file_server, jpeg, tmp_path):
    studio, bucket = file_server(), file_server()
    uri = "s3://field/plot 7/香蕉.jpg"
    route = f"/tasks/5/presign/?fileuri={base64.urlsafe_b64encode(uri.encode()).decode()}"
    studio.redirects[route] = [bucket.publish("signed.jpg", jpeg)]
    assert ImageFetcher(Studio(studio.url, TOKEN), tmp_path).fetch(uri, PROJECT, 5).read_bytes() == jpeg
    assert bucket.requests == [("/signed.jpg", None)]


def test_failed_downloads_name_the_image_and_leave_nothing(file_server, jpeg, tmp_path, monkeypatch):
    server, fetcher = file_server(), ImageFetcher(None, tmp_path, frozenset({"127.0.0.1"}))
    monkeypatch.setattr(downloads, "MAX_IMAGE_BYTES", len(jpeg) - 1)
    for url, reason in [
        (server.publish("login.jpg", b"<html>"), "'login.jpg' of task 3.*cannot be read as an image"),
        (server.publish("big.jpg", jpeg), "larger than"),
        (f"{server.url}/missing.jpg", "404"),
    ]:
        with pytest.raises(UnreadableImageError, match=reason):
            fetcher.fetch(url, PROJECT, 3)
    assert list(tmp_path.iterdir()) == []


def test_trimming_keeps_the_downloads_read_last(tmp_path):
    for age, name in enumerate(["new", "middle", "old"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 0))
    ImageFetcher(None, tmp_path).trim(25)
    assert {path.name for path in tmp_path.iterdir()} == {"new", "middle"}


def test_a_labelled_image_outlasts_the_cache(file_server, jpeg, tmp_path):
    server = file_server()
    fetcher = ImageFetcher(None, tmp_path / "cache", frozenset({"127.0.0.1"}), kept=tmp_path / "kept")
    labelled = fetcher.fetch(url := server.publish("a.jpg", jpeg), PROJECT, 1, keep=True)
    fetcher.trim(0)
    assert (fetcher.fetch(url, PROJECT, 1), labelled.read_bytes(), len(server.requests)) == (
        labelled,
        jpeg,
        1,
    )


@pytest.mark.parametrize("data", [{}, {"image": 3}, {"image": ["a.jpg", None]}])
def test_a_task_without_an_image_is_named(data):
    with pytest.raises(UnreadableImageError, match="Task 4 has no image URL under 'image'"):
        image_urls({"id": 4, "data": data}, "image")
