"""vLLM's routes around the plug-in's real receivers, whose models are dicts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tensor_relay.vllm.receiver import Receiver


class StandIn(ThreadingHTTPServer):
    """`before[step]()` runs first, and fails the request by raising."""

    def __init__(self, workers=1):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = [{} for _ in range(workers)]
        self.receivers = [Receiver(dict, self._loader(model)) for model in self.models]
        self.steps, self.before = [], {}
        self.paused = self.updating = False
        self.version = self.authorization = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for receiver in self.receivers:
            receiver.close()

    def _loader(self, model):
        def load(weights):
            assert self.paused
            self.before.get("loading", lambda: None)()
            model.update((name, tensor.clone()) for name, tensor in weights)

        return load

    def answer(self, path, body):
        step = body.get("update_info", {}).get("step", path.partition("?")[0][1:])
        self.steps.append(step)
        self.before.get(step, lambda: None)()
        if step in ("pause", "resume"):
            self.paused = step == "pause"
        elif step in ("start_weight_update", "finish_weight_update"):
            assert self.updating == (step == "finish_weight_update")
            self.updating, self.version = not self.updating, body.get("weight_version")
        for receiver in self.receivers:
            if step == "init_weight_transfer_engine":
                receiver.invite(**body["init_info"])
            elif step == "start_weight_update":
                receiver.start()
            elif step == "finish_weight_update":
                receiver.finish()
            elif "update_info" in body:
                assert self.updating
                receiver.update(**body["update_info"])
        return {"world_size": len(self.receivers)}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.authorization = self.headers.get("Authorization")
        try:
            status, reply = 200, self.server.answer(self.path, json.loads(body or "{}"))
        except Exception as error:
            status, reply = 500, {"error": repr(error)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass
