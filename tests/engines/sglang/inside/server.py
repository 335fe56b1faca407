"""`sglang serve`. The processes that it spawns import this file again, and so get the stand-ins."""

import stand_ins  # noqa: F401
from sglang.cli.main import main
from sglang.srt.entrypoints.warmup import warmup
from sglang.srt.managers.io_struct import GenerateReqInput


@warmup("short")
async def short(_, manager):
    request = GenerateReqInput(input_ids=[9, 8, 7], sampling_params={"max_new_tokens": 2})
    await anext(manager.generate_request(request, None))


if __name__ == "__main__":
    main()
