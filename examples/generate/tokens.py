"""Prints a text's tokens, or the text of those on stdin: tokens.py HUGGING_FACE_NAME [TEXT]"""

import sys

from tokenizers import Tokenizer

if __name__ == "__main__":
    tokenizer = Tokenizer.from_pretrained(sys.argv[1])
    if len(sys.argv) > 2:
        print(*tokenizer.encode(sys.argv[2]).ids)
    else:
        print(tokenizer.decode([int(word) for word in sys.stdin.read().split()]))
