"""Each of Google's failures gets its kind, and a message that a person can use."""

import json
from pathlib import Path

import pytest

from agyproxy import ErrorKind
from agyproxy.antigravity import Failure
from agyproxy.testing.kernel import FAILURES

URL = "http://127.0.0.1:50457/v1beta1/projects/my-project/locations/global/models/m:stream"
UNREACHABLE = f'model unreachable: doRequest: error sending request: Post "{URL}": '


def api(code, message, status):
    once = f"Error {code}, Message: {message}, Status: {status}, Details: []"
    return f"agent executor error: generating and executing: {once}: {once}"


@pytest.mark.parametrize(
    ("code", "status", "sentence", "kind"),
    [
        (429, "RESOURCE_EXHAUSTED", "You have exhausted your quota. Resets in 0s.", "rate_limit"),
        (429, "RESOURCE_EXHAUSTED", "Your quota will reset after 34s.", "rate_limit"),
        (429, "RESOURCE_EXHAUSTED", "You exceeded your quota. Please retry in 1.5s.", "rate_limit"),
        (
            429,
            "RESOURCE_EXHAUSTED",
            "Resource has been exhausted (e.g. check quota).",
            "rate_limit",
        ),
        (429, "RESOURCE_EXHAUSTED", "Individual quota reached. Resets in 100h25m46s.", "quota"),
        (429, "RESOURCE_EXHAUSTED", "Your quota will reset after 1h28m3s.", "quota"),
        (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted.", "quota"),
        (429, "RESOURCE_EXHAUSTED", "No capacity available for model m.", "capacity"),
        (503, "UNAVAILABLE", "Der Dienst ist nicht erreichbar.", "capacity"),
        (403, "PERMISSION_DENIED", "The heron has no rate limit today.", "account"),
        (401, "UNAUTHENTICATED", "Request had invalid authentication credentials.", "account"),
        (400, "FAILED_PRECONDITION", "User location is not supported for the API use.", "account"),
        (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.", "account"),
        (
            400,
            "INVALID_ARGUMENT",
            "The input token count (9) exceeds the maximum.",
            "input_too_long",
        ),
        (400, "INVALID_ARGUMENT", "Unable to process input image.", "attachment"),
        (504, "DEADLINE_EXCEEDED", "The request took too long.", "network"),
        (404, "NOT_FOUND", "Requested entity was not found.", "model"),
        (500, "INTERNAL", "Interner Fehler: bitte später.", "model"),
    ],
)
def test_a_bare_message_and_a_wrapped_one_are_sorted_alike(code, status, sentence, kind):
    wrapped = api(code, sentence, status)
    for failure in (Failure.of(sentence, detail=wrapped), Failure.of(wrapped)):
        error = failure.to_error()
        assert (error.detail("kind"), error.detail("code")) == (kind, code)
        assert error.message.count(sentence) == 1
        assert "Status:" not in error.message


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("You have exhausted your quota on this model.", "quota"),
        ("Your AI credits balance is too low to continue.", "quota"),
        ("Our servers are experiencing high traffic right now.", "capacity"),
        ("There was a network issue connecting to the server, please try again.", "network"),
        ("Verification Required\n\nVerify: https://example.com/a?b=c", "account"),
    ],
)
def test_wording_alone_sorts_too(text, kind):
    error = Failure.of(text).to_error()
    assert error.detail("kind") == kind
    assert f" {text}" + ("\n" if "://" in text else " ") in error.message


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("EOF", "the connection dropped"),
        ("read tcp 127.0.0.1:1->127.0.0.1:2: connection reset by peer", "the connection dropped"),
        ("dial tcp [::1]:80: connect: connection refused", "the connection was refused"),
        ("dial tcp: lookup example.com: no such host", "name was not found"),
        ("tls: x509: certificate signed by unknown authority", "certificate"),
        ("read tcp 192.168.1.5:5123->10.0.0.7:3128: i/o timeout", "timed out"),
        ("context deadline exceeded", "timed out"),
    ],
)
def test_a_network_failure_has_no_go_text(cause, words):
    error = Failure.of(
        f"Agent execution error: {UNREACHABLE}{cause}: {UNREACHABLE}{cause}"
    ).to_error()
    assert (error.detail("kind"), words in error.message) == ("network", True)
    assert "doRequest" not in error.message
    for private in ("127.0.0.1", "::1", "192.168", "10.0.0", "my-project"):
        assert private not in error.message + json.dumps(error.data)


@pytest.mark.parametrize(
    "sentence",
    [
        "Permission denied on resource project my-project.",
        "Project 'my-project' not found or deleted.",
        "The API has not been used in project 123456 before.",
        "Denied on 'projects/my-project/locations/global'.",
        "Quota exceeded for consumer 'project_number:123456'.",
        "Enable it at https://console.example.com/overview?project=123456 and retry.",
    ],
)
def test_a_projects_id_is_left_out(sentence):
    error = Failure.of(sentence, code=403).to_error()
    said = error.message + json.dumps(error.data)
    assert ("my-project" in said, "123456" in said) == (False, False)
    assert sentence[:9] in error.message


def test_a_failure_without_words_takes_those_of_the_log():
    text = "Agent execution terminated due to error."
    assert "No way." in Failure.of(text, detail=api(400, "No way.", "X")).to_error().message
    assert Failure.of(text).summary == "The model request failed."


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("mcp", "The MCP server 'probe' failed to initialize."),
        ("engine", "Failed to rebuild agent: the connection was closed."),
    ],
)
def test_the_kernels_internal_text_and_advice_are_left_out(name, ending):
    assert Failure.of(FAILURES[name]).summary.endswith(ending)


def test_every_kind_is_documented():
    page = (Path(__file__).parent.parent / "docs/errors.md").read_text(encoding="utf-8")
    assert [kind for kind in ErrorKind if f"`{kind}`" not in page] == []
