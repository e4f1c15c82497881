import pytest

# In minutes, mU and mmol/L, with a nonlinear loop, a counter, a switch and a clock.
ODD = """
model Odd
  input Real u(unit="mU/min"), meal(unit="g/min"), drug(unit="mg/min");
  output Real G(unit="mmol/L", start=9, fixed=true, nominal=5);
  parameter Real swing = 0;
  Real X(unit="1/min", start=0, fixed=true, nominal=0.01);
  Real total(start=0, fixed=true), free(start=1);
equation
  der(X) = (0.001*u - X)/30;
  free + 0.1*free^3 = G + 0.1*G^3;
  der(G) = 0.12*(1 + swing*sin(time/1000)) - X*free + 0.1*meal - 0.05*max(drug - 0.5, 0)
    - (if G > 15 then 0.01*(G - 15) else 0);
  der(total) = u;
end Odd;
"""
PORTS = """
version = 2
time_unit = "min"
[ports]
insulin = { name = "u" }
carbs = { name = "meal" }
plasmaGlucose = { name = "G" }
"""


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """The keywords that name it."""
    folder = tmp_path_factory.mktemp("odd")
    (folder / "Odd.mo").write_text(ODD)
    (folder / "ports.toml").write_text(PORTS)
    return {"model": folder / "Odd.mo", "ports": folder / "ports.toml"}
