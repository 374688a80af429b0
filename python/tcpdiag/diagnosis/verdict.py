from tcpdiag.diagnosis.cause import facts as facts
from tcpdiag.model.report import Confidence


def sure_if(condition: bool) -> Confidence:
    return "high" if condition else "medium"
