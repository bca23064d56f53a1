# Fine-tunes wav2vec 2.0, Whisper or Parakeet on your recordings.
# What is null below is chosen for the model, and the log says how.

seed: 1234
output_folder: !ref results/finetune/<seed>  # Running again with the same folder resumes.

source: !PLACEHOLDER  # A Hugging Face name or folder, such as nvidia/parakeet-ctc-0.6b.
language: null  # For Whisper, a code such as de. By default it is detected.

# Each is a sheet, another toolkit's manifest, or a folder of audio and transcripts.
train_data: null  # Without it, the synthetic demo corpus is used.
valid_data: null  # Without it, a tenth of the training data is held out, by speaker.
test_data: null  # Without it, the validation set is scored. Several: {clean: a.csv, other: b.csv}
data_root: null  # Where relative audio paths start; each manifest's folder by default.
max_seconds: null  # Leave longer utterances out of training.
sample_rate: 16000  # The models'. Audio at any other rate is resampled.

epochs: 10
lr: null
head_lr: null
train_layers: null  # Of the encoder, only this many layers at the top train. By default all do.
lora: null  # As in {r: 16, lora_alpha: 32}: only small adapters and the head train.

# By default the model keeps its tokens, and gains the characters that it lacks.
# For a new vocabulary: {model_type: char}, or {model_type: unigram, vocab_size: 256}
tokenizer: null

loader:
    batch_seconds: null  # Audio in one update, however many processes share it. By default 60.
    batch_size: null  # Or utterances in one update. By default 8 for Whisper.
    num_workers: null  # None on a CPU and 4 for a GPU. Raise it if training waits for data.

augment: !new:motet.core.nn.SpeedPerturb
    speeds: [90, 100, 110]

model: !apply:motet.core.pretrained.load_pretrained
    source: !ref <source>
    lora: !ref <lora>
    gradient_checkpointing: false  # Less memory, more time.
    config: null  # Changes to the source's config.json, such as its dropout.
    window_seconds: null  # For Whisper: under 30 is quicker, if no utterance is longer.

modules:
    model: !ref <model>

freeze: null  # By default the first convolutions, and the layers below train_layers.
freeze_until: null  # By default a new head trains alone at first.
opt_class: null  # AdamW, with lr and head_lr.
scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [CER]  # The epoch with the lowest validation CER is kept, tested and exported.
