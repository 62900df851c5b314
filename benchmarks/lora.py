"""
The default training, with no marks, against a plain loop with peft's LoRA that gets longer.

    python -m benchmarks.lora [eurosat] [--images 10000] [--times 3]

Both have the same backbone, canvas, batch, precision, augmentation and features for the head. The
plain loop keeps every block, and trains at the full canvas throughout. Times are of the processor.
"""

import argparse
import time

import numpy as np
import peft
import timm
import torch
from torch.nn import functional as F

from benchmarks.common import record, source
from wvprompt.allocator import keep_freed_memory
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import blank_prompt
from wvprompt.training import metrics
from wvprompt.training.adapting import adapted
from wvprompt.training.augmenting import augmented
from wvprompt.training.deep import HEAD_RATE, TRIAL_CANVAS, in_patches, trainer_for
from wvprompt.training.feed import Feed
from wvprompt.training.symmetry import choose_augmentation

LAYERS = ["qkv", "attn.proj", "fc1", "fc2"]


def lora(trainer, seconds, test):
    """Its rate warms up and decays by the time used, so that it ends well in the time it has."""
    recipe, feed, backbone = trainer.recipe, trainer.train, trainer.prompt.backbone
    stock = timm.create_model(recipe.backbone, pretrained=True, img_size=recipe.canvas)
    model = peft.get_peft_model(stock, peft.LoraConfig(r=16, lora_alpha=16, target_modules=LAYERS))
    head = torch.nn.Linear(backbone.width, len(trainer.prompt.classes))
    both = torch.nn.ModuleList([model, head]).to(feed.device)
    learned = [parameter for parameter in both.parameters() if parameter.requires_grad]
    groups = [[p for p in part.parameters() if p.requires_grad] for part in both]
    optimiser = torch.optim.AdamW([{"params": group} for group in groups])
    random, seen = np.random.default_rng(0), 0

    def scores(images):
        with torch.autocast(feed.device.type, torch.bfloat16, enabled=backbone.bf16):
            tokens = model.forward_features(backbone.normalised(images))
        return head(backbone.transformer.pooled(tokens.float()))

    started = time.process_time()
    while (share := (time.process_time() - started) / seconds) < 1:
        for group, rate in zip(
            optimiser.param_groups, (recipe.learning_rate, HEAD_RATE), strict=True
        ):
            group["lr"] = rate * min(share / 0.05, 1, (1 - share) / 0.6)
        rows = np.arange(seen, seen := seen + recipe.batch_size) % len(feed)
        images = augmented(feed.sent_images(rows), recipe.canvas, recipe.augmentation, random)
        optimiser.zero_grad()
        F.cross_entropy(scores(images), feed.to_device(feed.labels[rows])).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1)
        optimiser.step()
    with torch.no_grad():
        parts = np.array_split(np.arange(len(test)), len(test) // 16)
        answers = torch.cat([scores(test.images(rows)).argmax(1) for rows in parts])
    return seen, np.mean(answers.numpy(force=True) == test.labels)


def race(data, images, times):
    dataset, recipe = open_dataset(source(data)), make_recipe(images=images)
    prompt = blank_prompt(dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping)
    feeds = Feed(dataset.train, prompt), Feed(dataset.val, prompt)
    kind = choose_augmentation(prompt, *feeds, in_patches(prompt, TRIAL_CANVAS))
    recipe = recipe.model_copy(update=adapted(prompt, dataset, recipe)[0] | {"augmentation": kind})
    prompt = blank_prompt(dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping)
    trainer, started = trainer_for(prompt, dataset.train, None, recipe), time.process_time()
    trainer.begin()
    trainer.finish()
    seconds = time.process_time() - started
    test = Feed(open_dataset(source(data, "test")).everything.relabel(prompt.classes), prompt)
    results = {"ours": (seconds, recipe.images, metrics.dacc(prompt, test))}
    results["lora"] = (times * seconds, *lora(trainer, times * seconds, test))
    return [
        {"data": data, "loop": loop, "seconds": took, "images": seen, "dacc": 100 * dacc}
        for loop, (took, seen, dacc) in results.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="eurosat")
    parser.add_argument("--images", type=int)
    parser.add_argument("--times", type=float, default=3)
    given = parser.parse_args()
    keep_freed_memory()
    record(f"lora-{given.data}", race(given.data, given.images, given.times))
