from darkcl.utils.text import find_closest_match


def test_closest_match_must_reach_the_minimum_similarity():
    names = ["car", "truck"]
    assert find_closest_match("truk", names, min_similarity=0.6) == "truck"
    assert find_closest_match("bicycle", names, min_similarity=0.6) is None
    assert find_closest_match("bicycle", names) in names
