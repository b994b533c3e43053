"""`python -m tests.engine_channel.real_model`: `agyproxy ask` on ollama and a real model.

What it installs stays in AGYPROXY_MODEL_TOOLS, or else in .nox/model-tools.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agyproxy.testing import AGYPROXY
from tests.engine_channel.rig import engine_program

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = Path(os.environ.get("AGYPROXY_MODEL_TOOLS", ".nox/model-tools")).absolute()
#: The model's own chat format. Ollama refuses a request with tools unless the template names them.
MODELFILE = '''FROM {weights}
TEMPLATE """{{{{ if .Tools }}}}{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 8192
PARAMETER num_predict 60
PARAMETER num_thread 1
PARAMETER temperature 0
'''


@contextlib.contextmanager
def serving(ollama, env, port):
    with open(TOOLS / "ollama.log", "wb") as log:
        server = subprocess.Popen([ollama, "serve"], env=env, stdout=log, stderr=log)
    try:
        while True:
            with (
                contextlib.suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", port)),
            ):
                break
            assert server.poll() is None, f"ollama ended: see {log.name}"
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        server.wait()


def main(home):
    from huggingface_hub import snapshot_download

    if not (ollama := TOOLS / "ollama/bin/ollama").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", TOOLS / "ollama"]
        subprocess.run([*create, "--channel", "conda-forge", "ollama=*=cpu*"], check=True)
    patterns = ["*.json", "*.txt", "model.safetensors"]
    weights = snapshot_download(MODEL, local_dir=TOOLS / "weights", allow_patterns=patterns)
    (home / "Modelfile").write_text(MODELFILE.format(weights=weights))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(TOOLS / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "AGYPROXY_BINARY_PATH": engine_program(),
        "AGYPROXY_ENGINE_API": "openai",
        "AGYPROXY_ENGINE_BASE_URL": f"http://127.0.0.1:{port}",
    }

    def agyproxy(command, *arguments):
        line = [*AGYPROXY, command, "--channel", "engine", *arguments]
        done = subprocess.run(line, env=env, cwd=home, text=True, input="", stdout=subprocess.PIPE)
        print(f"$ agyproxy {command} --channel engine {' '.join(arguments)}\n{done.stdout}")
        # 4 is the output limit: this model doesn't always know when to stop.
        assert done.returncode in (0, 4)
        return done.stdout

    with serving(ollama, env, port):
        subprocess.run(
            [ollama, "create", "smollm2"], env=env, cwd=home, check=True, capture_output=True
        )
        assert "smollm2" in agyproxy("models")
        # A model this small can be held to no more than that it says something.
        assert any(map(str.isalpha, agyproxy("ask", "What is the capital of France?")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
