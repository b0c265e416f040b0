"""The default detector: DETR from the Hugging Face hub, run by Transformers on PyTorch."""

import sys
from collections.abc import Sequence

import torch
import transformers
from examples.demo import CACHE, DemoError
from examples.demo.cameras import Pixels
from examples.demo.cameras.detector import Candidates, Detector, corners
from PIL import Image

WEIGHTS = "facebook/detr-resnet-50"


class Detr(Detector):
    def __init__(self) -> None:
        # Each detector is a process with one core's worth of work.
        torch.set_num_threads(1)
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        try:
            self._prepare = transformers.AutoImageProcessor.from_pretrained(
                WEIGHTS, cache_dir=CACHE / "hub"
            )
            self._model = transformers.AutoModelForObjectDetection.from_pretrained(
                WEIGHTS, cache_dir=CACHE / "hub", use_safetensors=True
            )
        except OSError as error:
            raise DemoError(
                f"cannot fetch {WEIGHTS} from the Hugging Face hub. Without a network, pass "
                f"--model and --classifier. ({' '.join(str(error).split())})"
            ) from None
        super().__init__(WEIGHTS, self._model.config.id2label, threshold=0.9)

    def _run(self, pictures: Sequence[Pixels]) -> list[Candidates]:
        # At the frames' own size, which is the least that it was trained on, and padded to one.
        images = [Image.fromarray(picture) for picture in pictures]
        batch = self._prepare(images=images, do_resize=False, return_tensors="pt")
        with torch.inference_mode():
            outputs = self._model(**batch)
        # The last class is "no object".
        scores = outputs.logits.softmax(-1)[..., :-1].numpy()
        return list(map(Candidates, map(corners, outputs.pred_boxes.numpy()), scores))
