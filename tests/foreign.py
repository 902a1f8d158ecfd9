"""State dicts under other programs' names, and what their networks compute, written from the layers' definitions."""

import torch
from torch.nn import functional

import ldct_bench


def imported(tmp_path, content, method="redcnn", hu_range=(-1024, 3072), **options):
    torch.save(content, tmp_path / "c.pth")
    (tmp_path / "w.safetensors").unlink(missing_ok=True)
    return ldct_bench.import_checkpoint(
        tmp_path / "c.pth", tmp_path / "w.safetensors", method=method, hu_range=hu_range, **options
    )


def output_hu(forward, hu, low, high):
    """Of a network that takes `low` to `high` HU as 0 to 1."""
    scaled = torch.tensor((hu - low) / (high - low), dtype=torch.float32)
    return forward(scaled[None, None])[0].numpy() * (high - low) + low


def layer(state, name, *shape, biases=None, gain=1.0):
    state[f"{name}.weight"] = gain * torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5
    state[f"{name}.bias"] = 0.02 * torch.randn(biases or shape[0])


def redcnn(width=6, tied=False):
    down = ["conv_first", *["conv"] * 4] if tied else [f"conv{n}" for n in range(1, 6)]
    up = [*["conv_t"] * 4, "conv_t_last"] if tied else [f"tconv{n}" for n in range(1, 6)]
    state = {}
    layer(state, down[0], width, 1, 5, 5)
    for name in (*down[1:], *up[:4]):
        layer(state, name, width, width, 5, 5)
    layer(state, up[4], width, 1, 5, 5, biases=1, gain=0.02)

    def forward(x):
        levels = [x]
        for name in down:
            levels.append(functional.conv2d(levels[-1], state[f"{name}.weight"], state[f"{name}.bias"]).relu())
        z = levels[5]
        for name, skip in zip(up, (levels[4], 0, levels[2], 0, x), strict=True):
            z = functional.conv_transpose2d(z.relu(), state[f"{name}.weight"], state[f"{name}.bias"]) + skip
        return z

    return state, forward


def qae(width=3):
    state, names = {}, [f"{half}.{n}" for half in ("encoder", "decoder") for n in range(5)]
    for place, name in enumerate(names):
        for part in "rgb":
            state[f"{name}.W_{part}"] = 0.03 * torch.randn(width, 1 if place in (0, 9) else width, 3, 3)
            state[f"{name}.b_{part}"] = 0.02 * torch.randn(1 if place == 9 else width) + (part == "g")

    def forward(x):
        levels = [x]
        for place, name in enumerate(names):
            convolve, z = functional.conv2d if place < 5 else functional.conv_transpose2d, levels[-1]
            r, g, b = (
                convolve(given, state[f"{name}.W_{part}"], state[f"{name}.b_{part}"], padding=int(place not in (4, 5)))
                for part, given in zip("rgb", (z, z, z * z), strict=True)
            )
            z = r * g + b + (levels[{5: 4, 7: 2, 9: 0}[place]] if place in (5, 7, 9) else 0)
            levels.append(z if place == 9 else z.relu())
        return levels[-1]

    return state, forward


def edcnn(width=8, blocks=8):
    rows = torch.tensor([[-1.0, -2, -1], [0, 0, 0], [1, 2, 1]])
    diagonal = torch.tensor([[-2.0, -1, 0], [-1, 0, 1], [0, 1, 2]])
    state = {
        "conv_sobel.sobel_weight": torch.stack([rows, rows.T, diagonal, diagonal.flip(0)]).repeat(width // 4, 1, 1)[
            :, None
        ],
        "conv_sobel.sobel_factor": torch.rand(width, 1, 1, 1),
        "conv_sobel.bias": torch.randn(width) / 50,
    }
    for n in range(1, blocks + 1):
        layer(state, f"conv_p{n}", width, 1 + width * min(n, 2), 1, 1)
        layer(state, f"conv_f{n}", 1 if n == blocks else width, width, 3, 3, gain=0.1 if n == blocks else 1)

    def forward(x):
        kernels = state["conv_sobel.sobel_weight"] * state["conv_sobel.sobel_factor"]
        z = edges = torch.cat([x, functional.conv2d(x, kernels, state["conv_sobel.bias"], padding=1)], 1)
        for n in range(1, blocks + 1):
            z = functional.leaky_relu(functional.conv2d(z, state[f"conv_p{n}.weight"], state[f"conv_p{n}.bias"]))
            out = functional.conv2d(z, state[f"conv_f{n}.weight"], state[f"conv_f{n}.bias"], padding=1)
            z = torch.cat([edges, functional.leaky_relu(out)], 1)
        return functional.leaky_relu(x + out)

    return state, forward


def cncl(width=2):
    state = {}
    widths = {1: (1, 1, 1), 2: (1, 2, 2), 3: (2, 4, 4), 4: (4, 8, 8), 5: (8, 16, 8)}
    stages = {("", level): [width * w for w in some] for level, some in widths.items()}
    stages["", 1][0] = 1
    stages |= {
        ("up", level): [width * w // 2 for w in (4 << level - 1, 2 << level - 1, 1 << level - 1)] for level in (4, 3, 2)
    }
    stages["up", 1] = [2 * width, width // 2, 1]
    for net in ("01", "02"):
        for (path, level), channels in stages.items():
            for half in (1, 2):
                layer(state, f"{path}conv{level}_{half}_{net}", channels[half], channels[half - 1], 3, 3)
                for name in ("weight", "bias", "running_mean", "running_var"):
                    state[f"{path}bn{level}_{half}_{net}.{name}"] = torch.rand(channels[half]) / 4 + (
                        0.8 if name[-1] in "tr" else 0
                    )
    state |= {"final_conv.weight": torch.tensor([0.02, 0.9]).view(1, 2, 1, 1), "final_conv.bias": torch.zeros(1)}

    def unet(z, net):
        def stage(z, path, level, plain=False):
            for half in (1, 2):
                name = f"{level}_{half}_{net}"
                z = functional.conv2d(z, state[f"{path}conv{name}.weight"], state[f"{path}conv{name}.bias"], padding=1)
                norm = [state[f"{path}bn{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
                z = z if plain else functional.batch_norm(z, *norm).relu()
            return z

        skips = {1: stage(z, "", 1)}
        for level in range(2, 6):
            z = skips[level] = stage(functional.max_pool2d(skips[level - 1], 2), "", level)
        for level in (4, 3, 2, 1):
            up = functional.interpolate(z, scale_factor=2, mode="bilinear", align_corners=True)
            z = stage(torch.cat([up, skips[level]], 1), "up", level, plain=level == 1)
        return z

    return state, lambda x: 0.02 * unet(x, "01") + 0.9 * (x - unet(x, "02"))


def chain(prefix, sides, widths):
    """ldct-benchmark's CNN-10 and WGAN-VGG generator."""
    state, names = {}, [f"{prefix}.{2 * n}" for n in range(len(sides))]
    for n, name in enumerate(names):
        layer(state, name, widths[n + 1], widths[n], sides[n], sides[n])

    def forward(z):
        for name in names:
            z = functional.conv2d(z, state[f"{name}.weight"], state[f"{name}.bias"], padding="same")
            z = z if name == names[-1] else z.relu()
        return z

    return state, forward


def dugan(width=4, layers=3):
    state = {}
    for n in range(layers):
        layer(state, f"encoder.{n}", width, width if n else 1, 3, 3)
        layer(state, f"decoder.{n}", width, width if n else 1, 3, 3, biases=width if n else 1)

    def through(z, n=0):
        inner = functional.conv2d(z, state[f"encoder.{n}.weight"], state[f"encoder.{n}.bias"], padding=1).relu()
        inner = through(inner, n + 1).relu() if n + 1 < layers else inner
        return z + functional.conv_transpose2d(
            inner, state[f"decoder.{n}.weight"], state[f"decoder.{n}.bias"], padding=1
        )

    return state, through
