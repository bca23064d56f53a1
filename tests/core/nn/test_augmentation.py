import pickle

import numpy as np
import pytest
import soundfile
import torch
import torchaudio

from motet.core import nn
from motet.core.config import load_recipe
from motet.core.data import write_manifest
from motet.utils.errors import InputError

LENGTHS = torch.tensor([4000, 3000, 500])
WAVS = nn.zero_padding(torch.randn(3, 4000, generator=torch.Generator().manual_seed(0)), LENGTHS)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    (folder / "noise").mkdir()
    hum = np.sin(2 * np.pi * 1000 * np.arange(4410) / 44100) / 2
    soundfile.write(folder / "noise/hum.wav", np.concatenate([hum, np.zeros(44100)]), 44100)
    room = np.zeros((4800, 2))
    room[300], room[300 + 1500, 0], room[300 + 2400, 1] = 0.8, 0.4, 0.4
    soundfile.write(folder / "room.wav", room, 48000)
    write_manifest(folder / "rooms.csv", [{"id": "room", "wav": str(folder / "room.wav")}])
    return folder


@pytest.fixture(params=range(6))
def module(request, sounds):
    return [
        nn.AddNoise(prob=0.7),
        nn.AddNoise(sounds / "noise"),
        nn.AddReverb(sounds / "rooms.csv"),
        nn.SpeedPerturb([90, 113], prob=0.7),
        nn.Gain(),
        nn.RandomCrop(0.1, prob=0.7),
    ][request.param]


def seeded(module, x, lengths=LENGTHS, seed=0):
    torch.manual_seed(seed)
    return module(x, lengths)


def test_the_seed_alone_decides_and_padding_does_not(module):
    x, lengths = seeded(module, WAVS)
    wider = torch.nn.functional.pad(WAVS, (0, 777))
    wider[~nn.length_mask(wider, LENGTHS)] = 9
    again, same_lengths = seeded(pickle.loads(pickle.dumps(module)), wider)
    assert lengths.equal(same_lengths)
    torch.testing.assert_close(again[:, : x.shape[1]], x, atol=1e-4, rtol=0)
    assert x.equal(nn.zero_padding(x, lengths))
    assert not all(seeded(module, WAVS, seed=seed)[0].equal(x) for seed in (1, 2, 3))
    assert not module.state_dict()


def test_evaluation_is_left_alone(module):
    assert module.eval()(WAVS, LENGTHS)[0] is WAVS
    with pytest.raises(InputError, match="whole numbers"):
        module(WAVS, LENGTHS / 4000)


def test_silence_stays_silent(module):
    assert not seeded(module, WAVS * 0)[0].any()


def test_noise_has_the_asked_ratio_and_the_recordings_pitch(sounds):
    for source in (None, sounds / "noise"):
        noise = seeded(nn.AddNoise(source, snr=7), WAVS)[0] - WAVS
        ratios = 20 * (WAVS.norm(dim=1) / noise.norm(dim=1)).log10()
        assert ratios.tolist() == pytest.approx([7] * 3, abs=1e-3)
    assert torch.fft.rfft(noise[0]).abs().argmax() * 4 == pytest.approx(1000, abs=10)


def test_reverberation_takes_one_channel_and_keeps_timing_and_energy(sounds):
    click, reverb = torch.eye(2000)[100], nn.AddReverb(sounds / "rooms.csv")
    torch.manual_seed(0)
    heard = [nn.run_on_utterance(reverb, click) for _ in range(12)]
    peaks = {tuple((wet > 0.2).nonzero()[:, 0].tolist()) for wet in heard}
    assert peaks == {(100, 600), (100, 900)}
    assert heard[0].norm() == pytest.approx(1)


def test_real_noise_and_rooms(real_data):
    chain = nn.Chain(nn.AddReverb(real_data / "rir"), nn.AddNoise(real_data / "noise", snr=0))
    gains = seeded(chain, WAVS)[0].norm(dim=1) / WAVS.norm(dim=1)
    assert gains.tolist() == pytest.approx([2**0.5] * 3, abs=0.1)


@pytest.mark.parametrize("speed", [90, 100, 110])
def test_speed_is_torchaudios_resampling(speed):
    ours = nn.run_on_utterance(nn.SpeedPerturb([speed]), WAVS[0, :3333])
    expected = torchaudio.functional.resample(WAVS[0, :3333], speed, 100)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_a_crop_is_a_stretch_of_its_utterance():
    ramps, lengths = torch.arange(10.0).expand(200, 10), torch.tensor([7, 3] * 100)
    x, kept = seeded(nn.RandomCrop(4, sample_rate=1), ramps, lengths)
    assert kept.tolist() == [4, 3] * 100
    assert {tuple(row) for row in x[::2].tolist()} == {tuple(range(i, i + 4)) for i in range(4)}
    assert x[1].tolist() == [0, 1, 2, 0]


def test_prob_is_drawn_for_each_utterance():
    x, _ = seeded(nn.Gain(20, prob=0.25), torch.ones(2000, 1), torch.ones(2000, dtype=torch.long))
    assert x.unique().tolist() == [1, 10]
    assert (x == 10).float().mean() == pytest.approx(0.25, abs=0.03)


def test_spec_augment_masks_by_each_utterances_own_length():
    ones, lengths = torch.ones(400, 300, 40), torch.tensor([300, 50] * 200)
    x, _ = seeded(nn.SpecAugment(1, 6, time_masks=1, time_width=10), ones, lengths)
    bands = (~x.any(1)).sum(1)
    assert (bands.min(), bands.max()) == (0, 6)
    assert (~x[::2].any(2)).float().mean() == pytest.approx(0.05, abs=0.01)
    assert (~x[1::2, :50].any(2)).float().mean() == pytest.approx(0.05, abs=0.015)


def test_time_stretch_repeats_or_drops_frames():
    x, lengths = torch.arange(1.0, 5).expand(2, 4)[..., None], torch.tensor([4, 2])
    slow, slow_lengths = nn.TimeStretch(1.5)(x, lengths)
    assert slow[..., 0].tolist() == [[1, 1, 2, 3, 3, 4], [1, 1, 2, 0, 0, 0]]
    assert slow_lengths.tolist() == [6, 3]
    assert nn.TimeStretch(0.5)(x, lengths)[0][..., 0].tolist() == [[1, 3], [1, 0]]


def test_frequency_warp_shifts_the_middle_and_keeps_the_ends():
    ramps = torch.arange(41.0).expand(500, 1, 41)
    shifts = seeded(nn.FrequencyWarp(2), ramps, torch.ones(500, dtype=torch.long))[0] - ramps
    assert shifts[..., [0, -1]].abs().max() < 0.01
    assert [shifts[..., 20].min(), shifts[..., 20].max()] == pytest.approx([-2, 2], abs=0.05)


def test_augmentations_chain_in_yaml(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "augment: !new:motet.core.nn.Chain\n"
        "    - !new:motet.core.nn.SpeedPerturb {speeds: [50]}\n"
        "    - !new:motet.core.nn.AddNoise {snr: [0, 10], prob: 0.5}\n"
    )
    chain = load_recipe(tmp_path / "a.yaml").build()["augment"]
    assert chain(WAVS, LENGTHS)[1].equal(LENGTHS * 2)


def test_bad_settings_are_refused(tmp_path):
    for make, message in [
        (lambda: nn.Gain(prob=50), "from 0 to 1"),
        (lambda: nn.AddNoise(snr=[10, 0]), r"range \[low, high\]"),
        (lambda: nn.SpeedPerturb([0.9, 1.1]), "whole percentages"),
        (lambda: nn.SpecAugment()(WAVS, LENGTHS), "after Fbank"),
        (lambda: nn.AddNoise(tmp_path / "gone")(WAVS, LENGTHS), "gone"),
    ]:
        with pytest.raises(InputError, match=message):
            make()
