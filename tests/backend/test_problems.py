from maskloop.problems import Problems


def test_problems_stand_side_by_side_until_each_is_solved(tmp_path):
    problems = Problems(tmp_path / "problems")
    problems.report("images", ["a.jpg is damaged", "b.jpg is damaged"])
    first = problems.current()
    problems.report("sync", ["no answer"])
    assert problems.current()[0].message == "no answer"

    problems.report("images", ["b.jpg is damaged"])
    problems.clear("sync")
    assert problems.current() == [each for each in first if each.message.startswith("b")]
    problems.report("images", [])
    assert problems.current() == []


def test_a_flood_of_problems_is_counted(tmp_path):
    Problems(tmp_path).report("images", (f"{number}.jpg is missing" for number in range(20_000)))
    (problems,) = Problems(tmp_path).by_topic().values()
    assert (len(problems), problems[-1].message) == (21, "19,980 more problems are like these.")
