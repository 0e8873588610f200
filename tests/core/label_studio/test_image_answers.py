from maskloop_core.label_studio.tasks import note_image_answers
from maskloop_core.notes import Notes


def test_only_answers_about_the_whole_image_are_named_as_not_kept():
    outline = {"points": [[0, 0], [9, 0], [9, 9]]}
    results = [
        {"id": "a", "from_name": "polygon", "value": outline},
        {"id": "a", "from_name": "health", "value": outline | {"choices": ["sick"]}},
        {"id": "b", "from_name": "weather", "value": {"choices": ["rain"]}},
        {"id": "c", "from_name": "completeness", "value": {"choices": ["partly labelled"]}},
    ]
    note_image_answers({"annotations": [{"result": results}]}, "a.jpg", notes := Notes())
    assert notes.summary() == ["Not kept: the answer to 'weather', which is about the whole image (1): a.jpg"]
