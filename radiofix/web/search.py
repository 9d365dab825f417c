"""Finding devices by part of an id, or by the words of a name."""

import asyncio
import re
from collections.abc import Sequence
from itertools import compress, repeat
from operator import contains

from radiofix.store.lookup import searchable

_AT_ONCE = 4_000  # texts looked through between two turns of the event loop, so that lookups do not wait


async def search(texts: Sequence[str], query: str) -> list[int]:
    """Which of `texts`, each as `Names.words` gives it, match the query. The closest come first."""
    words = sorted(filter(None, map(searchable, re.split(r"[\s,_]+", query))), key=len, reverse=True)
    phrase, ranked = searchable(query), []
    for first in range(0, len(texts) if words else 0, _AT_ONCE):
        part = texts[first : first + _AT_ONCE]
        for number in compress(range(first, len(texts)), map(contains, part, repeat(words[0]))):
            text = texts[number]
            # Single words are looked for in the name alone: some digit or other is in nearly every MAC.
            if phrase in text or all(map(text.rpartition("\n")[2].__contains__, words)):
                ranked.append((len(text) + (phrase not in text) * 1024) << 32 | number)
        await asyncio.sleep(0)
    return [rank & 0xFFFFFFFF for rank in sorted(ranked)]
