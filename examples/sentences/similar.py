"""Ranks sentences by how close in meaning they are to the first, with one library for all sizes."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer


def embeddings(library: Path, tokenizer: Tokenizer, sentences: list[str]) -> NDArray[np.float32]:
    """Unit vectors. The sentences are padded to the longest of them, and no further."""
    tokenizer.enable_padding()
    tokenizer.no_truncation()
    encoded = tokenizer.encode_batch(sentences)
    ids, mask = (
        np.array([it.ids for it in encoded]),
        np.array([it.attention_mask for it in encoded]),
    )
    with tempfile.TemporaryDirectory() as folder:
        given, answered = Path(folder, "in.npz"), Path(folder, "out.npy")
        np.savez(given, input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        command = ["tune", "run", str(library), "--inputs", str(given), "-o", str(answered)]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(1)
        sums = (np.load(answered) * mask[:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("sentences", nargs="+")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(options.tokenizer)
    vectors = embeddings(options.library, tokenizer, options.sentences)
    ranked = sorted(zip(vectors[1:] @ vectors[0], options.sentences[1:], strict=True), reverse=True)
    for closeness, sentence in ranked:
        print(f"{closeness:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
