"""A FLAC encoder that makes each choice at random, to reach what real encoders seldom write."""

import numpy as np

FIXED = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]]


def binary(value, width):
    return format(int(value) % 2**width, f"0{width}b") if width else ""


def as_bytes(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def with_crc(data, polynomial, width):
    crc = 0
    for byte in data:
        crc ^= byte << width - 8
        for _ in range(8):
            crc = (crc << 1 ^ polynomial * (crc >> width - 1)) % 2**width
    return data + crc.to_bytes(width // 8, "big")


def partition(rng, residuals, method):
    folded = [2 * value if value >= 0 else -2 * value - 1 for value in residuals]
    needed, escape = max(folded, default=0).bit_length(), 2 ** (4 + method) - 1
    parameter = max(needed - rng.choice([0, 2, 3, 8]), 0)  # The last makes long runs of zeros.
    if parameter >= escape or rng.random() < 0.2:
        values = "".join(binary(value, needed) for value in residuals)
        return binary(escape, 4 + method) + binary(needed, 5) + values
    codes = ("0" * (value >> parameter) + "1" + binary(value, parameter) for value in folded)
    return binary(parameter, 4 + method) + "".join(codes)


def predicted(rng, samples, width):
    """The subframe's type, and its body."""
    count = len(samples)
    if count == 1 or rng.random() < 0.4:
        order, shift, described = rng.randint(0, min(count - 1, 4)), 0, ""
        kind, weights = 8 + order, FIXED[order]
    else:
        order, precision = rng.randint(1, min(count - 1, rng.choice([13, 32]))), rng.randint(1, 15)
        kind, shift = 31 + order, rng.randint(precision - 1, 15)
        weights = [rng.randrange(2**precision) - 2 ** (precision - 1) for _ in range(order)]
        described = binary(precision - 1, 4) + binary(shift, 5)
        described += "".join(binary(weight, precision) for weight in weights)
    residuals = [
        sample - (sum(w * samples[at - 1 - k] for k, w in enumerate(weights)) >> shift)
        for at, sample in enumerate(samples[order:], order)
    ]
    halvings = rng.choice([0, *(k for k in range(5) if count % 2**k == 0 and count >> k > order)])
    size, method = count >> halvings, rng.randint(0, 1)
    bits = "".join(binary(sample, width) for sample in samples[:order]) + described
    bits += binary(method, 2) + binary(halvings, 4)
    for start in range(-order, count - order, size):
        bits += partition(rng, residuals[max(start, 0) : start + size], method)
    return kind, bits


def subframe(rng, samples, width):
    n_wasted = next(k for k in range(width) if k == width - 1 or (samples >> k & 1).any())
    samples, width = (samples >> n_wasted).tolist(), width - n_wasted
    if len(set(samples)) == 1 and rng.random() < 0.5:
        kind, body = 0, binary(samples[0], width)
    elif rng.random() < 0.1:
        kind, body = 1, "".join(binary(sample, width) for sample in samples)
    else:
        kind, body = predicted(rng, samples, width)
    return binary(kind, 7) + ("1" + "0" * (n_wasted - 1) + "1" if n_wasted else "0") + body


def frame(rng, block, width, number, is_variable):
    pairing, channels = block.shape[1] - 1, [(samples, width) for samples in block.T]
    if pairing == 1 and (pairing := rng.choice([1, 8, 9, 10])) > 1:
        left, right = channels
        side, mid = (left[0] - right[0], width + 1), (left[0] + right[0] >> 1, width)
        channels = {8: [left, side], 9: [side, right], 10: [mid, side]}[pairing]
    header = bytes([0xFF, 0xF8 + is_variable, 0x70, pairing << 4]) + chr(number).encode()
    header = with_crc(header + (len(block) - 1).to_bytes(2, "big"), 0x07, 8)
    body = as_bytes("".join(subframe(rng, *channel) for channel in channels))
    return with_crc(header + body, 0x8005, 16)


def random_flac(rng, width, n_channels):
    """Its head and its frames, at 16 kHz; and its samples, as integers."""
    numbers, is_variable = np.random.default_rng(rng.randrange(2**32)), rng.random() < 0.5
    sizes = [rng.choice([16, 48, 67, 128]) for _ in range(3)]
    sizes = [*(sizes if is_variable else sizes[:1] * 3), rng.randint(1, 16)]
    frames, blocks = [], []
    for k, size in enumerate(sizes):
        loud, n_wasted = 2 ** rng.choice([0, width // 2, width - 1]), rng.choice([0, 0, 2])
        block = numbers.integers(-loud, loud, (rng.choice([1, size, size, size]), n_channels))
        blocks.append(np.broadcast_to(block >> n_wasted << n_wasted, (size, n_channels)))
        frames.append(
            frame(rng, blocks[k], width, sum(sizes[:k]) if is_variable else k, is_variable)
        )
    least, most = (16, 128) if is_variable else sizes[:2]
    info = [(least, 16), (most, 16), (0, 48), (16000, 20), (n_channels - 1, 3), (width - 1, 5)]
    info += [(sum(sizes), 36), (0, 128)]
    head = b"fLaC\x80\0\0\x22" + as_bytes("".join(binary(*field) for field in info))
    return [head, *frames], np.concatenate(blocks)
