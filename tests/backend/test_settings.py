from maskloop.settings import load_settings


def test_the_stock_backends_variables_count_where_our_own_are_not_set(monkeypatch):
    monkeypatch.setenv("MODEL_CHECKPOINT", "sam2.1_hiera_large.pt")
    monkeypatch.setenv("DEVICE", "cuda")
    assert (load_settings().sam2, load_settings().device) == ("sam2.1_hiera_large.pt", "cuda")
    monkeypatch.setenv("MASKLOOP_DEVICE", "mps")
    assert (load_settings().device, load_settings(device="cpu").device) == ("mps", "cpu")
