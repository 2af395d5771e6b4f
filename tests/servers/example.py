"""The API that the docs call api.example."""

from tests.servers.api import Answer

SENSES = {"vernier": ["a sliding scale"], "yak": ["an ox", "to chatter"], "loganberry": ["a red berry"]}
ORDERS = [
    {"id": n, "total": n * 20, "customer": {"id": n % 3}, "updated_at": f"2026-02-{n + 1:02}"}
    for n in range(25)
]
FILES = {
    "words.csv": "word\nvernier\nyak\nloganberry\n",
    "typos.csv": "word\nyak\nkkkkk\n",
    "accounts.csv": "account\n1\n2\n",
}


def example(seen):
    page = int(seen.query.get("page", 1))
    some = ORDERS[page * 10 - 10 : page * 10]
    match seen.path.split("/")[1:]:
        case ["dictionary", word] if word in SENSES:
            return {"definitions": [{"definition": sense, "example": None} for sense in SENSES[word]]}
        case ["spelling"]:
            return {"correct": seen.json["word"] in SENSES}
        case ["orders"]:
            return {"data": some, "next": f"?page={page + 1}" if page < 3 else None}
        case ["products"]:
            return {"items": some, "total": len(ORDERS)}
        case ["customers"]:
            return [{"id": int(id), "plan": "basic"} for id in seen.query["ids"].split(",")]
        case ["customers", _]:
            return {"plan": "basic"}
        case [_, "reports", _]:
            return [{"clicks": 7}]
        case ["exports"]:
            return Answer({"job": {"id": seen.json["account"]}}, 202)
        case ["exports", _]:
            return {"state": "done", "download": "/orders"}
    return Answer({"message": "Not found"}, 404)
