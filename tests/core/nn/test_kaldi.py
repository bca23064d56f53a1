import pytest
import torch

from motet.core import nn


def kaldis(wav, sample_rate, n_mels):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = sample_rate, 0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins, options.mel_opts.high_freq = n_mels, -400
    fbank = kaldi.OnlineFbank(options)
    fbank.accept_waveform(sample_rate, wav.tolist())
    fbank.input_finished()
    frames = [fbank.get_frame(i).tolist() for i in range(fbank.num_frames_ready)]
    return torch.tensor(frames).view(-1, n_mels)


@pytest.mark.parametrize(("sample_rate", "n_mels"), [(16000, 80), (8000, 23), (22050, 40)])
@pytest.mark.parametrize("samples", [0, 79, 111, 400, 4879, 4880])
def test_features_are_kaldis(sample_rate, n_mels, samples):
    wav = 0.1 * torch.randn(samples, generator=torch.Generator().manual_seed(0)) + 0.05
    wav[1000:2000] = 0
    ours = nn.run_on_utterance(nn.KaldiFbank(sample_rate, n_mels, normalize=False), wav)
    torch.testing.assert_close(ours, kaldis(wav, sample_rate, n_mels), atol=2e-3, rtol=0)


def test_a_fitted_norm_stays_as_it_is():
    torch.manual_seed(0)
    fbank, wavs = nn.KaldiFbank(8000, 10), [torch.randn(3000), 0.1 * torch.randn(900)]
    fbank.fit_norm(wavs)
    fbank.fit_norm([100 * wavs[0]])
    nn.run_on_utterance(fbank.train(), 100 * wavs[0])
    frames = torch.cat([nn.run_on_utterance(fbank, wav) for wav in wavs])
    torch.testing.assert_close(frames.mean(0), torch.zeros(10), atol=1e-4, rtol=0)
    torch.testing.assert_close(frames.var(0, correction=0), torch.ones(10), atol=1e-3, rtol=0)
