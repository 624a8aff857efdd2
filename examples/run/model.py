"""Runs a command with a stand-in for OpenAI, whose model is stuck: it makes one search for as long as it may.

python examples/run/model.py halfhalt run -- python examples/run/agent.py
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
        message = {"role": "assistant", "content": "I could not find the Q3 report. It may not be published yet."}
        if request.get("tool_choice") != "none":
            search = {"name": "search", "arguments": '{"query": "Q3 report"}'}
            call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": search}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        usage = {"prompt_tokens": 50 * len(request["messages"]), "completion_tokens": 20}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
ours = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "OPENAI_API_KEY": "made-up"}
sys.exit(subprocess.call(sys.argv[1:], env=os.environ | ours))
