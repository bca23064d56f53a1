# A masking enhancer, trained for SI-SNR on speech mixed with noise and reverberation.
# Run: python train.py hparams/mask.yaml --data_folder speech --noise_folder noise --rir_folder rooms

seed: 1234
data_folder: !PLACEHOLDER  # Clean speech, such as LibriSpeech or AN4: a folder or a manifest.
noise_folder: !PLACEHOLDER  # Recordings of noise, such as ESC-50.
rir_folder: !PLACEHOLDER  # Room impulse responses.
output_folder: !ref results/enhancement/mask/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
piece_seconds: 4
sample_rate: 16000

epochs: 20
lr: 0.008
eval_snr: [0, 5]
eval_reverb_prob: 0.0

loader:
    batch_seconds: 20
    num_workers: null

train_mix: !new:motet.core.nn.Chain
    - !new:motet.core.nn.AddReverb
        source: !ref <rir_folder>
        sample_rate: !ref <sample_rate>
        prob: 0.1
    - !new:motet.core.nn.AddVariedNoise
        source: !ref <prepared_folder>/noise_train.csv
        snr: [-3, 10]
        sample_rate: !ref <sample_rate>
        prob: 0.85
    - !new:motet.core.nn.AddNoise {snr: [0, 25], prob: 0.3}

eval_reverb: !new:motet.core.nn.AddReverb
    source: !ref <rir_folder>
    sample_rate: !ref <sample_rate>
    prob: !ref <eval_reverb_prob>
valid_mix: !new:motet.core.nn.Chain
    - !ref <eval_reverb>
    - !new:motet.core.nn.AddNoise
        source: !ref <prepared_folder>/noise_valid.csv
        snr: !ref <eval_snr>
        sample_rate: !ref <sample_rate>
test_mix: !new:motet.core.nn.Chain
    - !ref <eval_reverb>
    - !new:motet.core.nn.AddNoise
        source: !ref <prepared_folder>/noise_test.csv
        snr: !ref <eval_snr>
        sample_rate: !ref <sample_rate>

augment: !new:motet.core.nn.SpeedPerturb
    speeds: [80, 90, 100, 110, 120]

enhancer: !new:motet.core.nn.MaskEnhancer
    sample_rate: !ref <sample_rate>
    d_model: 128
    num_layers: 4

modules:
    enhancer: !ref <enhancer>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    max_keys: [SI-SNR]
