"""What several panels say when they have nothing to show."""

NO_TRAFFIC = "No tokens were routed in this range. Widen it, or clear a filter."
NO_PLACEMENT = (
    "No placement is known for this traffic. Expert-parallel vLLM and SGLang send theirs; otherwise call "
    "set_placement."
)
NO_TIMES = "No layer was timed in this range."
NO_DRIFT = "No drift score in this range. A model needs some minutes of steady traffic to learn its baseline."
NO_COMPARISON = "This needs traffic both before and after the change. Widen the range, or clear a filter."
NO_REQUESTS = "No sampled request matches. Engines sample requests only if they are given request ids."
NO_REPORTS = "No engine has reported in the last 15 minutes of this range. Check its MOESCOPE_URL and token."
NO_COLLECTOR = "No collector has stored its own counts in this range. Each does so every 10 seconds."
