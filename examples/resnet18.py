"""ResNet-18 (He et al., 2015) classifies a photograph, with weights that were trained in PyTorch.

The attributes are named as in timm and torchvision, so the published file loads as it is.
Fetching it needs the package huggingface_hub, and reading an image needs pillow.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
CLASS_NAMES = "microsoft/resnet-50", "config.json"  # the same ImageNet classes, with their names
SIZE, CROP = 224, 0.95  # these, and the colours' statistics, are as the weights were trained
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1 or inputs != outputs:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        h = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(h)) + self.downsample(x))


def stage(inputs, outputs, stride):
    return nn.Sequential(BasicBlock(inputs, outputs, stride), BasicBlock(outputs, outputs, 1))


class ResNet18(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = stage(64, 64, 1)
        self.layer2 = stage(64, 128, 2)
        self.layer3 = stage(128, 256, 2)
        self.layer4 = stage(256, 512, 2)
        self.fc = nn.Linear(512, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3)))


def fetch(repository, filename):
    """The path of a file of the Hugging Face Hub, which is downloaded once."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, filename))


def class_names():
    return list(json.loads(fetch(*CLASS_NAMES).read_text())["id2label"].values())


def read_image(path):
    """The middle of a picture, as a normalised batch of one."""
    from PIL import Image, ImageOps

    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.fit(upright, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    pixels = np.asarray(square, np.float32) / 255  # (H, W, C)
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)[None]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="a picture; without one, noise is classified")
    parser.add_argument("--weights", metavar="FILE", help="a safetensors file; nothing is fetched")
    parser.add_argument("--quick", action="store_true", help="random weights; nothing is fetched")
    args = parser.parse_args(argv)

    mg.manual_seed(0)
    model, names = ResNet18().eval(), [f"class {number}" for number in range(1000)]
    noise = mg.randn((1, 3, 32, 32) if args.quick else (1, 3, SIZE, SIZE), "float32")
    try:
        image = read_image(args.image) if args.image else noise
        if args.weights:
            model.load_state_dict(mg.load(args.weights))
        elif not args.quick:
            model.load_state_dict(mg.load(fetch(*WEIGHTS)))
            names = class_names()
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))

    with mg.no_grad(), mg.Tape() as tape:
        logits = model(image)[0]
    print(f"{sum(p.size for p in model.parameters()):,} parameters, {tape.cost().macs:,} MACs")
    probabilities = mg.softmax(logits).numpy()
    for number in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[number]:6.1%}  {names[number]}")


if __name__ == "__main__":
    main()
