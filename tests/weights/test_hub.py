"""The real hub client against a small local server that speaks the hub's protocol."""

import hashlib
import itertools
import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants, hf_hub_download

from dsvideo.errors import UserError
from dsvideo.weights.load import fit, load_model, open_weights
from tests.weights.tiny import CLASSIFIER, assert_same, make, save

NAME = "lab/model"


def commit_of(files):
    return hashlib.sha1(repr(files).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.answer())

    def do_HEAD(self):
        self.answer()

    def answer(self):
        hub, path = self.server, self.path.partition("?")[0]
        is_listing = path.startswith("/api/")
        hub.requests += 1
        failure = hub.listing_failure if is_listing else hub.file_failure
        if hub.requests > hub.outage_after:
            failure = (410, "")  # The client would try a 503 again for half a minute.
        if failure == "silence":
            hub.closing.wait()
            return b""
        if failure:
            return self.send(failure[0], {"X-Error-Code": failure[1], "X-Error-Message": "Back\tat noon"})
        if NAME not in path:
            return self.send(401, {"X-Error-Code": "RepoNotFound"})
        revision, _, file = path.partition("/revision/" if is_listing else "/resolve/")[2].partition("/")
        files = (hub.revisions | {commit_of(files): files for files in hub.revisions.values()}).get(revision or "main")
        if files is None:
            return self.send(404, {"X-Error-Code": "RevisionNotFound"})
        if is_listing:
            listing = {"id": NAME, "sha": commit_of(files), "siblings": [{"rfilename": name} for name in files]}
            return self.send(200, {}, json.dumps(listing).encode())
        hub.asked_for.add(file)
        headers = {"X-Repo-Commit": commit_of(files), "ETag": hashlib.sha1(files[file]).hexdigest()}
        return self.send(200, headers, files[file])

    def send(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.listing_failure = server.file_failure = None
    server.requests, server.outage_after = 0, math.inf
    server.asked_for, server.closing = set(), threading.Event()
    server.revisions = {"main": {"model.safetensors": weights(tmp_path)}}
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 30,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def weights(folder, seed=0):
    save(folder / "w.safetensors", make(CLASSIFIER, seed))
    return (folder / "w.safetensors").read_bytes()


def test_a_revision_can_be_named_and_the_cache_serves_in_an_outage(hub, tmp_path):
    hub.revisions["v1.0"] = {"model.safetensors": weights(tmp_path, seed=1)}
    for hub.listing_failure in (None, (503, "")):
        assert_same(load_model(NAME), make(CLASSIFIER))
        assert_same(load_model(f"{NAME}@v1.0"), make(CLASSIFIER, seed=1))


def test_an_outage_at_any_request_of_an_update_leaves_a_whole_model(hub, tmp_path, capsys):
    def publish(seed):
        index = json.dumps({"weight_map": {"head.bias": "part-1.safetensors"}}).encode()
        files = {"model.safetensors.index.json": index, "part-1.safetensors": weights(tmp_path, seed)}
        hub.revisions["main"] = files | {"README.md": b"Model %d" % seed}

    def fetched(outage_after):
        hub.requests, hub.outage_after = 0, outage_after
        return load_model(NAME, encoder_num_heads=3)

    publish(0)
    fetched(math.inf)
    for answered in itertools.count():
        publish(answered + 1)
        model = fetched(answered)
        if hub.requests <= answered:
            break
        assert_same(model, make(CLASSIFIER))
        assert "Using the cached copy of lab/model (HTTP 410: Back at noon)." in capsys.readouterr().err
        assert_same(fetched(0), make(CLASSIFIER))
    assert answered > 5
    assert_same(model, make(CLASSIFIER, answered + 1))
    assert_same(fetched(0), model)


def test_half_of_a_sharded_model_in_the_cache_does_not_hide_the_hubs_error(hub):
    hub.revisions["main"] = {"model.safetensors.index.json": b'{"weight_map": {"a": "part-1.safetensors"}}'}
    hf_hub_download(NAME, "model.safetensors.index.json")
    hub.listing_failure = (503, "")
    with pytest.raises(UserError, match="HTTP 503"):
        open_weights(NAME)


def test_weights_under_another_name_come_with_their_licence_and_progress(hub, tmp_path, capsys):
    model = make(CLASSIFIER)
    torch.save({"model": model.state_dict(), "optimizer": torch.zeros(500_000)}, tmp_path / "w.pth")
    hub.revisions["main"] = {
        "checkpoint.pth": (tmp_path / "w.pth").read_bytes(),
        "training_args.bin": b"not weights",
        "README.md": b"---\ntags:\n- video\nlicense: cc-by-nc-4.0\n---\n# A model",
    }
    assert_same(load_model(NAME, encoder_num_heads=3), model)
    assert "Downloading checkpoint.pth of lab/model (2 MB)" in capsys.readouterr().err
    assert "Licence: cc-by-nc-4.0." in fit(open_weights(NAME, {"encoder_num_heads": 3}))[1].summary
    assert "Downloading" not in capsys.readouterr().err


def test_shards_are_fetched_and_a_second_copy_of_the_weights_is_not(hub, tmp_path):
    index = json.dumps({"weight_map": {"head.bias": "part-1.safetensors"}}).encode()
    files = {"model.safetensors.index.json": index, "part-1.safetensors": weights(tmp_path)}
    hub.revisions["main"] = files | {"pytorch_model.bin": b"the same again"}
    assert_same(load_model(NAME, encoder_num_heads=3), make(CLASSIFIER))
    assert hub.asked_for == files.keys()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": b'{"model_type": "timesformer"}', "model.safetensors": b""}, 'of type "timesformer"'),
        ({"config.json": b'{"architecture": "resnet18"}', "model.safetensors": b""}, "not a plain ViT"),
        ({"a.pth": b"", "b/c.pth": b""}, "has 2 files of weights.*hf download lab/model a.pth"),
        ({"model.onnx": b""}, "has no file that ends in .safetensors"),
    ],
)
def test_what_cannot_be_used_is_refused_before_any_weights_are_fetched(hub, files, message):
    hub.revisions["main"] = files
    with pytest.raises(UserError, match=message):
        open_weights(NAME)
    assert hub.asked_for <= {"config.json"}


@pytest.mark.parametrize("stage", ["listing_failure", "file_failure"])
@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((401, "GatedRepo"), "is a gated model. Accept its terms"),
        ((403, ""), "is refused"),
        ((429, ""), "Too many requests"),
        ((503, ""), "is not working"),
        ("silence", "does not answer"),
    ],
)
def test_each_failure_gets_its_own_advice(hub, monkeypatch, stage, failure, message):
    setattr(hub, stage, failure)
    if failure == "silence":
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
    with pytest.raises(UserError, match=message) as error:
        open_weights(NAME)
    assert "spelling" not in str(error.value)
    assert ("Timeout" if failure == "silence" else f"(HTTP {failure[0]}: Back at noon)") in str(error.value)


@pytest.mark.parametrize(
    ("source", "message"), [("lab/modle", "Check the spelling"), (f"{NAME}@refs/pr/1", 'no revision "refs/pr/1"')]
)
def test_a_wrong_name_says_which_part_is_wrong(hub, source, message):
    with pytest.raises(UserError, match=message):
        open_weights(source)
