"""One conversation in every annotation format."""

SPANS = [(0.5, 1.75, 'Say "café"', "Ann"), (2.0, 3.5, "no, 42", "Bob")]

SRT = """1
00:00:00,500 --> 00:00:01,750
Ann: <i>Say</i>
"café"

2
00:00:02,000 --> 00:00:03,500 X1:10 X2:20
{\\an8}Bob: <font color="red">no,</font>
42
"""
VTT = """WEBVTT - a talk
Kind: captions

STYLE
::cue { color: red }

intro
00:00.500 --> 00:01.750 align:start position:10%
<v.loud Ann>Say <00:00:01.000><c>&quot;café&quot;</c></v>

NOTE not spoken

00:00:02.000 --> 00:00:03.500
<v Bob>- no, 42
"""
STM = """;; A comment
talk 1 Ann 0.5 1.75 <o,f0,female> Say "café"
talk 1 gap 1.75 2 <o,,unknown> ignore_time_segment_in_scoring
talk 1 Bob 2 3.5 <o,f0,male> no, 42
"""
RTTM = """SPKR-INFO talk 1 <NA> <NA> <NA> unknown Ann <NA> <NA>
SPEAKER talk 1 0.5 1.25 <NA> <NA> Ann <NA> <NA>
SPEAKER talk 1 2.0 1.5 <NA> <NA> Bob <NA> <NA>
"""
AUDACITY = '0.500000\t1.750000\tSay "café"\n\\\t100.0\t900.0\n2,000000\t3,500000\tno, 42\n'


def textgrid(tiers, short=False):
    """`tiers` has each name's intervals. A tier of points follows them."""
    lines = ["xmin = 0", "xmax = 4", "tiers? <exists>", f"size = {len(tiers) + 1}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0"]
        lines += ["xmax = 4", f"intervals: size = {len(intervals)}"]
        for place, (start, end, text) in enumerate(intervals, 1):
            quoted = text.replace('"', '""')
            lines += [f"intervals [{place}]:", f"xmin = {start}", f"xmax = {end}"]
            lines += [f'text = "{quoted}"']
    lines += ['class = "TextTier"', 'name = "bell"', "xmin = 0", "xmax = 4", "points: size = 1"]
    lines += ["points [1]:", "number = 1", 'mark = "ding"']
    if short:
        lines = [line.split(" = ", 1)[-1] for line in lines if not line.endswith(":")]
    body = "\n".join(lines).replace("tiers? ", "" if short else "tiers? ")
    return f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{body}\n'


def aligned(id, first, last, text):
    return (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{id}" TIME_SLOT_REF1="t{first}" '
        f'TIME_SLOT_REF2="t{last}">\n<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>\n'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>\n"
    )


def referring(id, parent, text):
    return (
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{id}" ANNOTATION_REF="{parent}">\n'
        f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>\n</REF_ANNOTATION></ANNOTATION>\n"
    )


def elan(more=""):
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">
<HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field%20work/film.mp4" TIME_ORIGIN="9000"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field%20work/talk.wav" TIME_ORIGIN="500"/>
</HEADER>
<TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/>
<TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="1250"/>
<TIME_SLOT TIME_SLOT_ID="t3" TIME_VALUE="1500"/>
<TIME_SLOT TIME_SLOT_ID="t4"/>
<TIME_SLOT TIME_SLOT_ID="t5" TIME_VALUE="3000"/>
</TIME_ORDER>
<TIER TIER_ID="A" PARTICIPANT="Ann">{aligned("a1", 1, 2, "Say &quot;café&quot;")}</TIER>
<TIER TIER_ID="B" PARTICIPANT="Bob">{aligned("a2", 3, 5, "no, 42")}</TIER>
{more}</ANNOTATION_DOCUMENT>
"""


TURNS = {speaker: [(0, start, ""), (start, end, text)] for start, end, text, speaker in SPANS}
FILES = {
    "talk.srt": SRT,
    "talk.vtt": VTT,
    "talk.TextGrid": textgrid(TURNS),
    "talk.short.TextGrid": textgrid(TURNS, short=True),
    "session.eaf": elan(),
    "all.stm": STM,
    "all.rttm": RTTM,
    "talk.labels.txt": AUDACITY,
}
