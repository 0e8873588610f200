"""The HTTP backend with real SAM2, and no Label Studio behind it."""

import io
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from maskloop.service.context import Context
from maskloop.service.job import JobKind
from maskloop.service.server.app import create_app
from maskloop.service.server.backend import Backend
from maskloop.service.server.messages import MAX_PROMPTS, MAX_REQUEST_BYTES
from maskloop.settings import load_settings
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey
from tests.backend.payloads import CONFIG, PROJECT, box, centre, click, instances_in, point
from tests.file_server import FileServer
from tests.stack import eventually, maskloop

SIZE = (600, 800)
EVENT_PROJECT = {"id": 7, "created_at": "2027-01-02T04:59:03.963494Z"}
STOCK_CONFIG = """<View><Image name="image" value="$image"/>
  <BrushLabels name="tag" toName="image"><Label value="orange"/><Label value="lime"/></BrushLabels>
  <KeyPointLabels name="tag2" toName="image" smart="true"><Label value="lime"/></KeyPointLabels>
  <RectangleLabels name="tag3" toName="image" smart="true"><Label value="lime"/></RectangleLabels></View>"""


def client_of(backend):
    return TestClient(create_app(backend, threading.Event()), base_url="http://127.0.0.1:9090")


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    return Backend(Context(load_settings(workspace=workspace, allowed_image_hosts="127.0.0.1")))


@pytest.fixture(scope="module")
def client(backend):
    with client_of(backend) as client:
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    server = FileServer(tmp_path_factory.mktemp("files"))
    yield server
    server.shutdown()


@pytest.fixture(scope="module")
def image(files, demo):
    return files.publish("belt 传送带.jpg", demo.samples[0].path.read_bytes())


@pytest.fixture(scope="module")
def fruit(demo):
    return demo.samples[0].instances


@pytest.fixture
def ask(client, image, request):
    """Click on the first demo image, in a task of this test's own."""
    task_id = zlib.crc32(request.node.name.encode())
    return lambda prompts, **options: client.post(
        "/predict", json=click(image, prompts, task_id=task_id, **options)
    )


def results(response):
    return response.json()["results"][0]["result"]


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        (CONFIG, "polygon"),
        (label_config(["orange", "lime"], "bitmask"), "bitmask"),
        (STOCK_CONFIG, "brushlabels"),
    ],
    ids=["polygon", "bitmask", "stock"],
)
def test_a_click_gives_the_object_in_the_shape_that_the_config_has(ask, fruit, config, kind):
    response = ask(point("p", centre(fruit[1]), SIZE, "lime"), config=config)
    (found,) = instances_in(response, SIZE)
    assert (results(response)[0]["type"], found.label) == (kind, "lime")
    assert found.mask.iou(fruit[1].mask) > 0.9


def test_several_boxes_give_an_object_each(ask, fruit):
    prompts = [result for i, each in enumerate(fruit) for result in box(f"b{i}", each.mask.box_xyxy, SIZE)]
    found = instances_in(ask(prompts), SIZE)
    assert all(a.mask.iou(b.mask) > 0.9 for a, b in zip(found, reversed(fruit), strict=True))


def test_a_point_on_another_object_starts_a_new_one(ask, fruit):
    first, second = point("a", centre(fruit[0]), SIZE), point("b", centre(fruit[2]), SIZE)
    latest, earlier = instances_in(ask(first + second), SIZE)
    assert min(latest.mask.iou(fruit[2].mask), earlier.mask.iou(fruit[0].mask)) > 0.9


def test_the_points_of_an_accepted_object_are_spent(ask, fruit):
    x, y = centre(fruit[0])
    leftovers = point("a", (x, y), SIZE) + point("b", (x + 15, y), SIZE)
    accepted = results(ask(leftovers))
    assert len({result["id"] for result in accepted}) == 1
    (found,) = instances_in(
        ask(leftovers + point("c", centre(fruit[2]), SIZE), draft=accepted + leftovers), SIZE
    )
    assert found.mask.iou(fruit[2].mask) > 0.9


@pytest.mark.parametrize("known_from", ["memory", "draft"])
def test_a_later_point_refines_a_box(ask, fruit, known_from):
    wide = box("b", (fruit[0].mask | fruit[2].mask).box_xyxy, SIZE)
    if known_from == "memory":
        ask(wide)
    points = point("p", centre(fruit[0]), SIZE) + point("n", centre(fruit[2]), SIZE, positive=False)
    response = ask(points, draft=wide if known_from == "draft" else None)
    (found,) = instances_in(response, SIZE)
    assert results(response)[0]["id"] == "sam-b"
    assert found.mask.contains(*centre(fruit[0]))
    assert not found.mask.contains(*centre(fruit[2]))


def test_an_accepted_box_does_not_capture_the_next_click(ask, fruit):
    accepted = results(ask(box("b", (0, 0, 800, 600), SIZE)))
    (found,) = instances_in(ask(point("p", centre(fruit[0]), SIZE), draft=accepted), SIZE)
    assert found.mask.iou(fruit[0].mask) > 0.9


def test_a_lone_negative_point_corrects_the_object_under_it_or_nothing(ask, fruit):
    x, y = centre(fruit[0])
    accepted = results(ask(point("a", (x, y), SIZE)))
    assert results(ask(point("n", (x + 25, y), SIZE, positive=False), draft=accepted))[0]["id"] == "sam-a"
    assert results(ask(point("m", centre(fruit[1]), SIZE, positive=False), draft=accepted)) == []
    assert results(ask([])) == []


def test_a_turned_photo_in_a_list_of_images_is_answered_upright(client, files, image, demo):
    sample, buffer, exif = demo.samples[1], io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.open(sample.path).transpose(Image.Transpose.ROTATE_90).convert("CMYK").save(
        buffer, "JPEG", exif=exif
    )
    urls = [image, files.publish("turned.jpg", buffer.getvalue())]
    prompts = point("p", centre(sample.instances[0]), SIZE, item_index=1)
    config = CONFIG.replace('value="$image"', 'valueList="$image"')
    (found,) = instances_in(
        client.post("/predict", json=click(urls, prompts, config=config)), SIZE, item_index=1
    )
    assert found.mask.iou(sample.instances[0].mask) > 0.9


def test_concurrent_clicks_give_the_serial_answers(client, files, demo):
    requests = [
        click(url, point("p", centre(each), SIZE), task_id=number, project=f"{20 + index}.1")
        for index, sample in enumerate(demo.samples[:3])
        for url in [files.publish(sample.name, sample.path.read_bytes())]
        for number, each in enumerate(sample.instances)
    ]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda body: results(client.post("/predict", json=body)), requests))
    alone = [results(client.post("/predict", json=body | {"project": "30.1"})) for body in requests]
    assert all(alone)
    assert together == alone


def test_bad_requests_get_their_cause_and_the_server_carries_on(client, files, image, fruit, demo):
    good = point("p", centre(fruit[0]), SIZE)
    crowd = [point(str(n), (n, n), SIZE)[0] for n in range(MAX_PROMPTS + 1)]
    for body, cause in [
        ({}, "project"),
        (click(image, good, project="../1"), "Expected a project"),
        (click(image, good, config="<View"), "not valid XML"),
        (click(image, good, config=CONFIG.replace("Polygon", "Ellipse")), "no tool for masks"),
        (click(image, [good[0] | {"value": {"x": "left"}}]), "malformed"),
        (click([image], point("p", (1, 1), SIZE, item_index=3)), "index 3"),
        (click(image, crowd), f"{MAX_PROMPTS} prompts"),
        (click(files.publish("cut.jpg", demo.samples[0].path.read_bytes()[:3000]), good), "cannot be read"),
    ]:
        response = client.post("/predict", json=body)
        assert response.status_code == 400
        assert cause in response.json()["detail"]
    assert "not JSON" in client.post("/predict", content=b"{").text
    assert client.post("/webhook", content=bytes(MAX_REQUEST_BYTES + 1)).status_code == 413
    assert "cannot be read" in client.get("/").text
    assert len(instances_in(client.post("/predict", json=click(image, good)), SIZE)) == 1


def test_web_pages_can_neither_drive_nor_read_the_backend(client):
    assert (
        client.post("/setup", json={"project": PROJECT}, headers={"Origin": "http://a.example"}).status_code
        == 403
    )
    assert client.get("/", headers={"Host": "rebound.example:9090"}).status_code == 403
    assert "access-control-allow-origin" not in client.get("/").headers


def test_credentials_guard_everything_but_hints(tmp_path):
    context = Context(load_settings(workspace=tmp_path, basic_auth_user="u", basic_auth_pass="密码"))
    client, folder = client_of(Backend(context)), context.workspace.project(ProjectKey.parse(PROJECT))
    for method, path in [("GET", "/health"), ("GET", "/"), ("GET", "/metrics"), ("POST", "/predict")]:
        assert client.request(method, path, auth=("u", "wrong")).status_code == 401

    start_training = {"action": "START_TRAINING", "project": EVENT_PROJECT}
    assert client.post("/webhook", json=start_training).status_code == 200
    assert not folder.path.exists()

    answer = client.post("/setup", json={"project": PROJECT}, auth=("u", "密码"))
    assert answer.json() == {"model_version": "maskloop-round-0"}
    for _ in range(50):
        client.post("/webhook", json=start_training)
    assert eventually(context.queue.size) == 1
    assert context.queue.take([JobKind.SYNC]).project == folder.key
    assert not folder.round_requested.exists()

    client.post("/webhook", json=start_training, auth=("u", "密码"))
    assert folder.round_requested.exists()


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "set BASIC_AUTH_USER and BASIC_AUTH_PASS"),
        ([], {"BASIC_AUTH_PASS": "hunter2"}, "set both"),
        ([], {"LABEL_STUDIO_URL": "localhost:8080"}, "LABEL_STUDIO_URL is not valid"),
    ],
)
def test_unsafe_or_broken_settings_stop_serve_with_one_line(tmp_path, arguments, env, cause):
    done = maskloop("serve", "--workspace", tmp_path, *arguments, env=env, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line
    assert "hunter2" not in line
