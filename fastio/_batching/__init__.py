"""From rules to recipes: every decision about what a batch holds."""

# The public rules, each with its module here. One is loaded at its first use.
RULES = {
    "Boxes": "images.boxes",
    "Codes": "codes",
    "ColorJitter": "images.augment",
    "DecodeAudio": "audio.rule",
    "DecodeImage": "images.rule",
    "DecodeMask": "images.masks",
    "LogMel": "audio.rule",
    "Offsets": "offsets",
    "Pack": "arrays",
    "Pad": "arrays",
}
