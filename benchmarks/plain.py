"""The jobs of jobs.py as plain scripts, with no retries, no resume, and everything in memory.

Runs in the peers' environment. usage: KIND URL SOURCE OUT
"""

import asyncio
import sys

import orjson
import polars as pl

kind, url, source, target = sys.argv[1:]


async def lookups():
    import aiohttp

    words = pl.read_csv(source)["word"].to_list()
    size = min(100, len(words)) if kind == "batch" else 1
    todo, found = iter(range(0, len(words), size)), {}

    async def work(session):
        for at in todo:
            if kind == "get":
                call = session.get(f"{url}/{words[at]}")
            else:
                call = session.post(
                    url, data=orjson.dumps({"word": words[at : at + size] if size > 1 else words[at]})
                )
            async with call as response:
                found[at] = orjson.loads(await response.read())["items"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session) for _ in range(64)))
    records = [record for at in sorted(found) for record in found[at]]
    return pl.DataFrame({"word": words}).hstack(pl.DataFrame(records))


def pages():
    import requests

    frames, position, session = [], 0, requests.Session()
    while position is not None:
        body = orjson.loads(session.get(url, params={"at": position}).content)
        frames.append(pl.json_normalize(body["data"], infer_schema_length=None, strict=False))
        position = body["following"]
    return pl.concat(frames, how="diagonal_relaxed")


if kind == "pages":
    pages().write_parquet(target)
else:
    import uvloop

    uvloop.run(lookups()).write_parquet(target)
