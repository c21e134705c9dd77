"""The client keeps its process's own secrets from the server."""

from nixie_client.masking import mask


def test_a_secret_is_masked_without_the_last_newline_of_its_file(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "from-a-variable\n")
    said = "Bad keys: from-a-file, from-a-variable."
    assert mask(said, ["from-a-file\n", "\n"]) == "Bad keys: [masked], [masked]."


def test_a_secret_is_masked_as_a_number_too():
    attributes = {"card": 4242424242424242, "cents": 1234}
    assert mask(attributes, ["4242424242424242", "1234"]) == {"card": "[masked]", "cents": 1234}
