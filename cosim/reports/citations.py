"""The papers behind the built-in models, sensors and metrics."""

from collections.abc import Iterable

# By how a model's or sensor's name begins.
_BY_NAME = {
    "uva-padova": (
        "Model: Dalla Man, Rizza and Cobelli (2007), IEEE Trans Biomed Eng 54:1740.",
        "Model and patients: Kovatchev et al. (2009), J Diabetes Sci Technol 3:44.",
    ),
    "sorensen": (
        "Model: Sorensen (1985), doctoral thesis, Massachusetts Institute of Technology.",
        "Corrections to the model: Panunzi et al. (2020), PLoS One 15:e0237215.",
    ),
    "mvp": ("Model and patients: Kanderian et al. (2009), J Diabetes Sci Technol 3:1047.",),
    "hovorka": (
        "Model: Hovorka et al. (2004), Physiol Meas 25:905.",
        "Parameters: Wilinska et al. (2010), J Diabetes Sci Technol 4:132.",
    ),
    "bergman": ("Model: Bergman et al. (1979), Am J Physiol 236:E667.",),
    "dexcom-g6": ("Sensor error: Vettoretti et al. (2019), Sensors 19:5320.",),
    "breton": ("Sensor error: Breton and Kovatchev (2008), J Diabetes Sci Technol 2:853.",),
}
_METRICS = (
    "Ranges and targets: Battelino et al. (2019), Diabetes Care 42:1593.",
    "Events: Battelino et al. (2023), Lancet Diabetes Endocrinol 11:42.",
    "Glycaemia risk index: Klonoff et al. (2023), J Diabetes Sci Technol 17:1226.",
    "Low and high blood glucose indices: Kovatchev et al. (2006), Diabetes Care 29:2433.",
    "Glucose management indicator: Bergenstal et al. (2018), Diabetes Care 41:2275.",
    "MAGE: Service et al. (1970), Diabetes 19:644.",
    "CVGA: Magni et al. (2008), J Diabetes Sci Technol 2:630.",
)


def citations(names: Iterable[str], others: Iterable[str] = ()) -> list[str]:
    """Return the papers for the built-in parts among `names`, then `others`, then the metrics'."""
    papers = [
        paper
        for name in names
        for start, own in _BY_NAME.items()
        if name.startswith(start)
        for paper in own
    ]
    return list(dict.fromkeys([*papers, *others, *_METRICS]))
