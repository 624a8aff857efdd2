"""A stand-in for OpenAI, so that `halfhalt run` can be tried with no API key: model.py COMMAND...

It runs COMMAND with OPENAI_BASE_URL pointing here. The model repeats one search for as long as it may call tools.
"""

import json
import os
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request.get("tool_choice") == "none":
            message = {"content": "I could not find the Q3 report. It may be filed under another name."}
        else:
            search = {"name": "search", "arguments": '{"query": "Q3 report"}'}
            message = {"tool_calls": [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": search}]}
        usage = {"prompt_tokens": 50 * len(request["messages"]), "completion_tokens": 20}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        reply = {"choices": [{"message": {"role": "assistant", **message}}], "usage": usage}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


if len(sys.argv) < 2:
    sys.exit(__doc__)
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
here = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "no_proxy": "127.0.0.1"}
sys.exit(subprocess.call(sys.argv[1:], env=os.environ | here))
