# Whisper, fine-tuned on any language.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked release, or its folder for the language.
language: !PLACEHOLDER  # Common Voice's code for it, such as tw or pt.
output_folder: !ref results/common_voice/<language>/whisper/<seed>
prepared_folder: !ref <output_folder>/prepared

normalize_text: true  # Small letters and no punctuation, in training and in the scores.
valid_fraction: 0.1  # Of train.tsv, if dev.tsv is empty.
sample_rate: 16000

brain_class: !name:motet.core.tasks.Seq2SeqBrain
source: openai/whisper-small  # A hub name or a folder.
epochs: 10
lr: 0.00003

loader:
    batch_size: 8
    num_workers: null

eval_loader:
    batch_size: 32
    num_workers: null

tokenizer: !new:motet.core.pretrained.WhisperTokenizer
    source: !ref <source>
    language: !ref <language>  # If Whisper doesn't know yours, a related one may stand in.

whisper: !new:motet.core.pretrained.Whisper
    source: !ref <source>
    window_seconds: null  # 30 as pretrained. Less is quicker, if no clip is longer.
    beam_size: 1
    lora: null  # As in {r: 16, lora_alpha: 32}, with an lr near 0.001.
    gradient_checkpointing: false

modules:
    whisper: !ref <whisper>

freeze: [whisper.model.model.encoder.conv*]

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [CER]
