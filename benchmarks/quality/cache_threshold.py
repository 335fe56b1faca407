"""How often a similarity hit names the wrong model, for each threshold, with real embeddings and Redis."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.common.markdown import row, table
from benchmarks.common.services import redis_server
from moescope_cache import RoutingCache

THRESHOLDS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98)
ORDERS = 20


def read_queries(file):
    """(section, model, text) for each wording."""
    queries, section = [], "queries"
    for line in map(str.strip, file.read_text("utf-8-sig").splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            model, *texts = map(str.strip, line.split("|"))
            queries += [(section, model, text) for text in texts]
    return queries


@torch.inference_mode()
def embed(encoder, texts):
    """`[texts, length]`: the mean over tokens, as sentence-transformers pools them."""
    from transformers import AutoModel, AutoTokenizer  # which the other parts do without

    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    encoded = (tokenizer(text, truncation=True, return_tensors="pt") for text in texts)
    return torch.cat([model(**tokens).last_hidden_state.mean(dim=1) for tokens in encoded]).numpy()


def replay(cache, models, vectors, threshold):
    """Hits and wrong hits, `[orders, queries]`, as the queries reach an empty cache in turn."""
    hit, wrong = np.zeros((2, ORDERS, len(models)), bool)
    for order in range(ORDERS):
        cache.invalidate(scope="")
        for query in np.random.default_rng(order).permutation(len(models)):
            found = cache.get_or_compute(
                lambda model=models[query]: (model, 1), embedding=vectors[query], min_similarity=threshold
            )
            assert not found.problem, found.problem
            hit[order, query], wrong[order, query] = found.hit, found.model != models[query]
    return hit, wrong


def add_options(parser):
    queries, encoder = Path(__file__).with_name("cache_queries.txt"), "sentence-transformers/all-MiniLM-L6-v2"
    parser.add_argument("--queries", type=Path, default=queries, help="cache_threshold: labelled queries")
    parser.add_argument("--encoder", default=encoder, help="cache_threshold: a model's name or folder")


def measure(options):
    sections, models, texts = zip(*read_queries(options.queries), strict=True)
    vectors = embed(options.encoder, texts)
    parts = {name: np.array(sections) == name for name in sections}
    sizes = ", ".join(f"{part.sum()} {name}" for name, part in parts.items())
    headings = [f"{name}: {what}" for name in parts for what in ("hit rate", "hits with the wrong model")]
    table(f"{options.encoder}: {sizes}, in {ORDERS} random orders", "min_similarity", *headings)
    with redis_server() as (url, _), RoutingCache(url, timeout_s=10) as cache:
        for threshold in THRESHOLDS:
            hit, wrong = replay(cache, models, vectors, threshold)
            cells = []
            for part in parts.values():
                hits, errors = hit[:, part].sum(), wrong[:, part].sum()
                cells += [f"{hit[:, part].mean():.1%}", f"{errors / hits:.1%}" if hits else "no hits"]
            row(threshold, *cells)
