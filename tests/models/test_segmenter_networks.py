"""The papers' parameter counts, and each block against its formula."""

import pytest
import torch
from torch.nn import functional

from maskloop_core.errors import MaskloopError
from maskloop_models import build
from maskloop_models.segmenters.alss_yolo_seg.blocks import ALSS, MSCA, adaptive_average
from maskloop_models.segmenters.catalog import ARCHITECTURES
from maskloop_models.segmenters.deeplabv3plus.blocks import MSCAM, MetaAconC, ShuffleAttention
from maskloop_models.segmenters.shuffle import shuffle_halves
from maskloop_models.segmenters.yolo11n_seg.blocks import ECA, DySample, GhostBottleneck
from maskloop_models.segmenters.yolo11n_seg.fsas import FSAS, PatchSpectrum

ALSS_COUNTS = {
    "baseline": 1_699_179,
    "m1": 1_576_521,
    "m2": 1_577_473,
    "m3": 1_821_417,
    "m4": 1_828_665,
    "full": 1_828_665,
    "m6": 1_868_877,
}
DEEPLAB_COUNTS = {
    "baseline": 5_813_266,
    "sa": 5_813_746,
    "sa+acon": 5_867_602,
    "full": 5_881_050,
    "wide-cam": 6_032_418,
}
YOLO11_COUNTS = {
    "baseline": 2_843_388,
    "ghost": 2_456_876,
    "fsas": 2_932_732,
    "eca": 2_843_394,
    "dysample": 2_855_740,
    "ghost+eca": 2_456_882,
    "fsas+dysample": 2_945_084,
    "ghost+fsas+eca": 2_546_226,
    "ghost+eca+dysample": 2_469_234,
    "full": 2_558_578,
}
# fmt: off
ALSS_TABLE_1 = [  # parameters, then the output's channels and stride
    (232, 8, 2), (1184, 16, 4), (2336, 16, 4), (3504, 24, 4), (2475, 24, 8), (3819, 48, 8), (15020, 88, 16),
    (38393, 88, 16), (20886, 176, 32), (77968, 176, 32), (0, 176, 16), (0, 264, 16), (379477, 88, 16),
    (0, 88, 8), (0, 136, 8), (7248, 136, 8), (102963, 48, 8), (20832, 48, 16), (0, 136, 16), (68773, 88, 16),
    (69872, 88, 32), (0, 264, 32), (94872, 176, 32),
]
# fmt: on


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module.eval()


@pytest.mark.parametrize(
    ("name", "num_classes", "counts"),
    [
        ("alss-yolo-seg", 1, ALSS_COUNTS),
        ("improved-deeplabv3plus", 2, DEEPLAB_COUNTS),
        ("improved-yolo11n-seg", 4, YOLO11_COUNTS),
    ],
)
def test_every_variant_has_its_papers_size_and_runs(name, num_classes, counts):
    networks = {variant: build(name, num_classes, variant).eval() for variant in counts}
    assert {variant: count(network) for variant, network in networks.items()} == counts
    for network in networks.values():
        assert network(torch.rand(1, 3, 96, 128))[0].isfinite().all()


def test_alss_matches_every_row_of_table_1():
    network, rows = build("alss-yolo-seg", 1).eval(), []
    for layer in network.model[:-1]:
        layer.register_forward_hook(
            lambda layer, _, y: rows.append((count(layer), y.shape[1], 64 // y.shape[2]))
        )
    network(torch.rand(1, 3, 64, 64))
    assert rows == ALSS_TABLE_1
    assert count(network.model[-1]) == 918_811


@pytest.mark.parametrize(
    ("name", "config"), [("improved-yolo11n-seg", "yolo11"), ("alss-yolo-seg", "yolov8")]
)
def test_a_yolo_baseline_computes_what_ultralytics_own_model_does(name, config):
    ours = build(name, 3, "baseline").eval()
    from ultralytics import __version__ as release
    from ultralytics.nn.tasks import SegmentationModel, yaml_model_load

    settings = yaml_model_load(f"{config}n-seg.yaml")
    if config == "yolov8":
        settings["scales"]["n"] = [0.33, 0.16, 1024]
    stock = SegmentationModel(settings, nc=3, verbose=False)
    if release == "8.4.123":  # the Macs' release, whose parser drops an activation that both models have
        stock.model[9].cv1.act = torch.nn.SiLU()
    stock.load_state_dict(ours.state_dict())
    images = torch.rand(2, 3, 64, 96)
    # In training mode, since with fresh BatchNorm statistics the signal fades before it reaches the head.
    torch.testing.assert_close(ours.train()(images), stock.train()(images))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_learnable_parameter_gets_a_gradient(name):
    network = build(name, 2)
    outputs = network(torch.rand(2, 3, 64, 96))
    maps = [v for v in outputs.values() if torch.is_tensor(v)] if isinstance(outputs, dict) else [outputs]
    sum(output.square().mean() for output in maps).backward()
    assert [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("yolo", 1), "choose one of alss-yolo-seg"), (("improved-deeplabv3plus", 1), "at least 2")],
)
def test_build_says_what_would_work(arguments, message):
    with pytest.raises(MaskloopError, match=message):
        build(*arguments)


def test_shuffle_interleaves_the_halves():
    assert shuffle_halves(torch.arange(6).view(1, 6, 1, 1)).flatten().tolist() == [0, 3, 1, 4, 2, 5]


def test_alss_sends_the_first_channels_down_the_shortcut_and_puts_them_last_before_shuffling():
    block, x = ALSS(8, 8, alpha=0.5, beta=0.5, shortcut="pool", stride=2).eval(), torch.randn(1, 8, 6, 6)
    torch.testing.assert_close(block(x)[:, 1::2], functional.avg_pool2d(x[:, :4], 3, 2, 1))
    torch.testing.assert_close(block(x)[:, 0::2], block.main(x[:, 4:]))


@pytest.mark.parametrize("size_hw", [(78, 78), (2, 10), (38, 7)])
@pytest.mark.parametrize("cells", [1, 3, 5])
def test_the_exportable_pooling_equals_adaptive_pooling(size_hw, cells):
    x = torch.randn(2, 3, *size_hw)
    torch.testing.assert_close(adaptive_average(x, cells), functional.adaptive_avg_pool2d(x, cells))


@pytest.mark.parametrize("activated", [False, True])
def test_msca_follows_its_formula(activated):
    block, x = MSCA(64, activated), 5 * torch.randn(2, 64, 12, 9)
    z = functional.silu(functional.conv2d(x, block.reduce[0].weight))
    summaries = torch.cat(
        [
            (functional.adaptive_avg_pool2d(z, k) * branch.weight[:, 0]).sum(dim=(2, 3))
            for k, branch in zip((1, 3, 3, 5), block.branches, strict=True)
        ],
        dim=1,
    )
    gates = (functional.silu(summaries) if activated else summaries) @ block.expand.weight.flatten(1).T
    torch.testing.assert_close(block(x), x * gates.sigmoid()[..., None, None])


@pytest.mark.parametrize("size_hw", [(8, 8), (20, 20), (3, 17)])
def test_fsas_equals_a_real_fft_of_padded_patches(size_hw):
    block, x = FSAS(4), torch.randn(2, 4, *size_hw)
    query, key, value = block.qkv(x).chunk(3, dim=1)
    product = torch.zeros_like(query)
    for y in range(0, size_hw[0], 8):
        for x0 in range(0, size_hw[1], 8):
            patch = ..., slice(y, y + 8), slice(x0, x0 + 8)
            spectrum = torch.fft.fft2(query[patch], s=(8, 8)) * torch.fft.fft2(key[patch], s=(8, 8))
            height, width = query[patch].shape[2:]
            product[patch] = torch.fft.ifft2(spectrum).real[..., :height, :width]
    normalised = (product - product.mean(1, True)) / (product.var(1, False, True) + 1e-5).sqrt()
    torch.testing.assert_close(block(x), block.project(value * normalised), atol=1e-4, rtol=1e-4)


def test_fsas_survives_values_whose_products_overflow_float16():
    block, query, key = PatchSpectrum(8), torch.randn(1, 8, 8, 8) + 30, torch.randn(1, 8, 8, 8) + 30
    query, key = query.half(), key.half()
    expected = block(query.float(), key.float())
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(block(query, key).float(), expected, atol=5e-3, rtol=0)
    torch.testing.assert_close(block.half()(query, key).float(), expected, atol=5e-3, rtol=0)


def test_dysample_at_zero_offset_is_bilinear_and_an_offset_moves_one_group():
    block, x = DySample(8), torch.randn(2, 8, 5, 7)
    torch.nn.init.zeros_(block.offset.weight)
    bilinear = functional.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(block(x), bilinear)

    with torch.no_grad():
        block.offset.bias[:4] = 4  # the first group's x offsets: one input pixel, after the scope of 0.25
    torch.testing.assert_close(block(x)[:, :2, :, :-2], bilinear[:, :2, :, 2:])
    torch.testing.assert_close(block(x)[:, 2:], bilinear[:, 2:])


def test_eca_gates_a_channel_by_its_neighbours_means():
    block, x = ECA(), torch.randn(2, 5, 4, 3)
    before, own, after = block.mix.weight.flatten()
    means = functional.pad(x.mean(dim=(2, 3)), (1, 1))
    gates = (before * means[:, :-2] + own * means[:, 1:-1] + after * means[:, 2:]).sigmoid()
    torch.testing.assert_close(block(x), x * gates[..., None, None])


def test_a_ghost_bottleneck_adds_cheap_copies_of_half_its_features_to_its_input():
    block, x = GhostBottleneck(64).eval(), torch.randn(1, 64, 4, 4)
    primary = block.expand.primary.bn(block.expand.primary.conv(block.squeeze(x)))
    cheap = block.expand.cheap.bn(
        functional.conv2d(primary, block.expand.cheap.conv.weight, padding=1, groups=32)
    )
    torch.testing.assert_close(block(x), x + torch.cat([primary, cheap], dim=1))
    assert count(block) == 2672


def test_shuffle_attention_follows_its_formula():
    block, x = randomised(ShuffleAttention(12, groups=2)), torch.randn(2, 12, 4, 5)
    parts = []
    for group in x.chunk(2, dim=1):
        first, second = group.chunk(2, dim=1)
        normalised = functional.instance_norm(second, weight=block.norm.weight, bias=block.norm.bias)
        parts.append(first * (block.channel_weight * first.mean((2, 3), True) + block.channel_bias).sigmoid())
        parts.append(second * (block.spatial_weight * normalised + block.spatial_bias).sigmoid())
    torch.testing.assert_close(block(x), functional.channel_shuffle(torch.cat(parts, dim=1), 2))


def test_meta_aconc_is_a_smooth_maximum_of_two_slopes():
    block, x = MetaAconC(6), torch.randn(2, 6, 3, 3)
    beta = block.switch[2](block.switch[1](x.mean((2, 3), True))).sigmoid()
    slopes = torch.stack([block.p1 * x, block.p2 * x])
    torch.testing.assert_close(block(x), (slopes * (beta * slopes).softmax(dim=0)).sum(dim=0))


def test_ms_cam_gates_by_the_sum_of_local_and_global_context():
    block, x = randomised(MSCAM(48, 4)), torch.randn(2, 48, 3, 3)
    gates = (block.local(x) + block.whole[1](x.mean((2, 3), True))).sigmoid()
    torch.testing.assert_close(block(x), x * gates)
    assert count(block) == 1080
