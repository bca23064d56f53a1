# A small masking enhancer that takes noise out of speech.
# Any key can be set from the command line, nested ones too: --epochs 40 --enhancer.num_layers 8

seed: 1234
output_folder: !ref results/enhancement/<seed>  # Running again with the same folder resumes.

# Each is a sheet, another toolkit's manifest or a folder, of clean speech. One that has the
# columns `noisy` and `clean` is used as it is, with no noise added.
train_data: null  # Without it, the synthetic demo corpus is used.
valid_data: null  # Without it, a tenth of the training data is held out, by speaker.
test_data: null  # Without it, the validation set is scored. Several: {clean: a.csv, other: b.csv}
data_root: null  # Where relative audio paths start; each manifest's folder by default.
piece_seconds: 4  # Longer training recordings are cut into pieces.
sample_rate: 16000  # Audio is resampled to this, and loses what lies above half of it.

noise_data: null  # A folder or manifest of noise. Without it, synthetic noise is used.
test_noise_data: !ref <noise_data>  # Name other recordings to score on noise that is new.
snr: [0, 15]  # The range of signal-to-noise ratios, in dB.

epochs: 12
lr: 0.008

loader:
    batch_seconds: 20  # Audio in one update, however many processes share it.
    num_workers: null  # None on a CPU and 4 for a GPU. Raise it if training waits for data.

# Makes the noisy side. Training gets new mixtures in each epoch, and evaluation always the same.
# To take out reverberation as well, begin the list with
#   - !new:motet.core.nn.AddReverb {source: my_rooms, sample_rate: !ref <sample_rate>, prob: 0.3}
mix: !new:motet.core.nn.Chain
    - !new:motet.core.nn.AddVariedNoise  # Changes the noise's speed and colour each time.
        source: !ref <noise_data>
        snr: !ref <snr>
        sample_rate: !ref <sample_rate>
test_mix: !new:motet.core.nn.AddNoise
    source: !ref <test_noise_data>
    snr: !ref <snr>
    sample_rate: !ref <sample_rate>

# Changes both sides of a training pair alike, which makes new voices and new noises.
augment: !new:motet.core.nn.SpeedPerturb
    speeds: [80, 90, 100, 110, 120]

enhancer: !new:motet.core.nn.MaskEnhancer
    sample_rate: !ref <sample_rate>
    d_model: 128
    num_layers: 4

# These run in order, from the noisy waveform to the enhanced one.
modules:
    enhancer: !ref <enhancer>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    max_keys: [SI-SNR]  # The epoch with the best validation SI-SNR is kept, tested and exported.
