#!/usr/bin/env bash
# Runs the tests that need real models, llama-server and Ollama. The first run needs micromamba,
# converts the models with PyTorch, and builds the server from the engine's source: about 15 minutes
# on 2 cores.
set -euo pipefail
cd "$(dirname "$0")/../.."

uv sync
source=$(uv run python -c 'from tests.support import upstream; print(upstream.source())')
export PREHEAT_REAL="${PREHEAT_REAL:-$PWD/build/real}"
mkdir -p "$PREHEAT_REAL"

if [ ! -x "$PREHEAT_REAL/server/bin/llama-server" ]; then
  uvx cmake -S "$source" -B "$PREHEAT_REAL/server" -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
    -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
  uvx cmake --build "$PREHEAT_REAL/server" --target llama-server --parallel "$(nproc)"
fi

if [ ! -x "$PREHEAT_REAL/ollama/bin/ollama" ]; then
  micromamba create --yes --quiet --prefix "$PREHEAT_REAL/ollama" --override-channels \
    --channel conda-forge 'ollama=0.24.0=cpu*'
fi

tools="$PREHEAT_REAL/tools/bin"
convert() { # repository, file, options
  [ -f "$PREHEAT_REAL/$2" ] && return
  if [ ! -x "$tools/hf" ]; then
    uv venv --seed "$PREHEAT_REAL/tools"
    "$tools/pip" install --quiet torch==2.13.0 transformers sentencepiece protobuf pillow
  fi
  "$tools/hf" download "$1" --local-dir "$PREHEAT_REAL/$1" \
    --include '*.json' --include '*.txt' --include '*.jinja' --include model.safetensors
  "$tools/python" "$source/convert_hf_to_gguf.py" "$PREHEAT_REAL/$1" --outtype f16 \
    --outfile "$PREHEAT_REAL/$2" "${@:3}"
}
convert HuggingFaceTB/SmolVLM-256M-Instruct SmolVLM-256M-Instruct-F16.gguf
convert HuggingFaceTB/SmolVLM-256M-Instruct mmproj-SmolVLM-256M-Instruct-F16.gguf --mmproj
convert sentence-transformers/all-MiniLM-L6-v2 all-MiniLM-L6-v2-F16.gguf
convert cross-encoder/ms-marco-MiniLM-L6-v2 ms-marco-MiniLM-L6-v2-F16.gguf
convert HuggingFaceTB/SmolLM2-135M-Instruct SmolLM2-135M-Instruct-F16.gguf
convert ibm-granite/granite-4.0-350m granite-4.0-350m-F16.gguf

uv run pytest -m real -s "$@"

# llama-server's own tests of the routes that Preheat has too. They name files from their folder.
project=$PWD
cd "$source/tools/server/tests"
PYTHONPATH="$project:$PWD" uv run --project "$project" --with requests --with wget \
  python -B -m pytest --noconftest -p no:cacheprovider -p tests.real.upstream_plugin -m 'not slow' \
  unit/test_{chat_completion,compat_anthropic,compat_oai_responses}.py \
  unit/test_{embedding,rerank,tool_call,vision_api}.py
