"""Common NVIDIA cards: their memory, precision and peak rate.

Sizes, compute capabilities and fp32 rates are those in `hardware-nvidia.ts` of huggingface/huggingface.js. The peak is
for dense half-precision products that are summed in fp32, as torch's are. For the data-centre cards it is NVIDIA's, as
`throughput.py` of Lightning-AI/pytorch-lightning quotes it; the H200 has the H100's chip. For the others it is the
fp32 rate times what their tensor cores add: 4 for the RTX A series and the RTX 20 series, and 2 for later GeForce
cards. On a GeForce card that is half of the advertised rate.
"""

import re
from dataclasses import dataclass

from dsvideo.errors import UserError
from dsvideo.settings.units import shortened

_USABLE = 0.96  # The driver keeps the rest of the memory.
_AFTER_ECC = 15 / 16
_MAKERS_WORDS = r"nvidia|geforce|tesla|rtx|gtx|sxm\d?\b|hbm\w*"


@dataclass(frozen=True)
class Card:
    name: str
    gibibytes: int
    capability: float
    tflops: float
    ecc_takes_memory: bool = False  # On data-centre cards with GDDR memory, error correction is on and takes a share.

    @property
    def usable_memory(self) -> int:
        nominal = self.gibibytes * 2**30
        return int(nominal * _USABLE * (_AFTER_ECC if self.ecc_takes_memory else 1))


# Where a card comes in two sizes, a name without a size means the first.
CARDS = (
    Card("GTX 1080 Ti", 11, 6.1, 11.3),  # These three have no tensor cores, so their peak is the fp32 rate.
    Card("P40", 24, 6.1, 11.8, ecc_takes_memory=True),
    Card("P100", 16, 6.0, 9.5),
    Card("V100", 16, 7.0, 125),
    Card("V100", 32, 7.0, 125),
    Card("T4", 16, 7.5, 65, ecc_takes_memory=True),
    Card("RTX 2060", 6, 7.5, 25.8),
    Card("RTX 2070", 8, 7.5, 29.9),
    Card("RTX 2080", 8, 7.5, 40.3),
    Card("RTX 2080 Ti", 11, 7.5, 53.8),
    Card("RTX 3060", 12, 8.6, 25.5),
    Card("RTX 3060", 8, 8.6, 25.5),
    Card("RTX 3060 Ti", 8, 8.6, 32.4),
    Card("RTX 3070", 8, 8.6, 40.6),
    Card("RTX 3080", 10, 8.6, 59.6),
    Card("RTX 3080", 12, 8.6, 61.2),
    Card("RTX 3080 Ti", 12, 8.6, 68.2),
    Card("RTX 3090", 24, 8.6, 71.2),
    Card("RTX 3090 Ti", 24, 8.6, 80),
    Card("RTX 4060", 8, 8.9, 30.2),
    Card("RTX 4060 Ti", 8, 8.9, 44.1),
    Card("RTX 4060 Ti", 16, 8.9, 44.1),
    Card("RTX 4070", 12, 8.9, 58.3),
    Card("RTX 4070 Super", 12, 8.9, 71),
    Card("RTX 4070 Ti", 12, 8.9, 80.2),
    Card("RTX 4070 Ti Super", 16, 8.9, 88.2),
    Card("RTX 4080", 16, 8.9, 97.4),
    Card("RTX 4080 Super", 16, 8.9, 104.4),
    Card("RTX 4090", 24, 8.9, 165.2),
    Card("RTX 5060 Ti", 8, 12.0, 47.4),
    Card("RTX 5060 Ti", 16, 12.0, 47.4),
    Card("RTX 5070", 12, 12.0, 61.7),
    Card("RTX 5070 Ti", 16, 12.0, 87.9),
    Card("RTX 5080", 16, 12.0, 112.6),
    Card("RTX 5090", 32, 12.0, 209.6),
    Card("RTX A4000", 16, 8.6, 76.7),
    Card("RTX A5000", 24, 8.6, 111.1),
    Card("RTX A6000", 48, 8.6, 154.8),
    Card("A10", 24, 8.6, 125, ecc_takes_memory=True),
    Card("A40", 48, 8.6, 149.7, ecc_takes_memory=True),
    Card("A100", 40, 8.0, 312),
    Card("A100", 80, 8.0, 312),
    Card("L4", 24, 8.9, 121, ecc_takes_memory=True),
    Card("L40", 48, 8.9, 181, ecc_takes_memory=True),
    Card("L40S", 48, 8.9, 362, ecc_takes_memory=True),
    Card("H100", 80, 9.0, 989),
    Card("H100 PCIe", 80, 9.0, 756),
    Card("H200", 141, 9.0, 989),
)


def recognise(name: str) -> Card | None:
    """The card that a person or a driver calls `name`, such as `rtx4090` or `Tesla V100-SXM2-16GB`."""
    spelling = _plain(name)
    for attempt in (spelling, spelling.replace("pcie", "")):
        for card in CARDS:
            model, size = _plain(card.name), card.gibibytes
            if attempt in (model, f"{model}{size}", f"{model}{size}g", f"{model}{size}gb", f"{model}{size}gib"):
                return card
    return None


def find_card(name: str) -> Card:
    card = recognise(name)
    if card:
        return card
    if name.isdecimal() and len(name) < 4:
        raise UserError(f"--gpu takes the name of a card, such as 3090. For a number of cards, write --gpus {name}.")
    choices = ", ".join(f"{card.name} {card.gibibytes}GB" for card in CARDS)
    raise UserError(
        f'--gpu knows no card "{shortened(name)}". Describe it with --gpu_memory and --gpu_tflops, '
        f"or give one of {choices}."
    )


def _plain(name: str) -> str:
    """A name without case, punctuation, or the words that make no difference."""
    words = re.sub(_MAKERS_WORDS, "", name.lower().replace("_", " "))
    return re.sub(r"[^a-z0-9]", "", words)
