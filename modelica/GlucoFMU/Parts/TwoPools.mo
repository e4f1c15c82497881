within GlucoFMU.Parts;
block TwoPools "Two first-order pools in series that lose nothing: a gut or a depot"
  extends Icons.Block;
  constant Real size = 1 "Typical content of a pool";
  constant String poolUnit = "" "Unit of that content";
  parameter Units.RateConstant k1 "Emptying of the first pool into the second";
  parameter Units.RateConstant k2 = k1 "Emptying of the second pool";
  parameter Real startFlow "Inflow with which the pools start in balance";
  parameter Real firstStart = startFlow/k1 "Content of the first pool at the start";
  parameter Real secondStart = startFlow/k2 "Content of the second pool at the start";
  input Real inflow "Flow per minute into the first pool";
  input Real bypass = 0 "Flow per minute straight into the second pool";
  input Units.Ratio speed = 1 "Factor on both rates";
  output Real outflow = speed*k2*second "Flow per minute out of the second pool";
  output Real content = first + second "What has entered and not yet left";
  Real first(unit=poolUnit, nominal=size) "Content of the first pool";
  Real second(unit=poolUnit, nominal=size) "Content of the second pool";
initial equation
  first = firstStart;
  second = secondStart;
equation
  minute*der(first) = inflow - speed*k1*first;
  minute*der(second) = bypass + speed*k1*first - outflow;
  annotation (
    Icon(graphics={
      Line(points={{-90,0},{90,0}},
        color={95,95,95}, thickness=0.5),
      Ellipse(extent={{-70,-28},{-14,28}}, lineColor={95,95,95},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Ellipse(extent={{14,-28},{70,28}}, lineColor={95,95,95},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>With equal rates, the outflow after a dose peaks at <code>1/k1</code> minutes. All that enters
leaves in the end. The pools start in balance with <code>startFlow</code>, unless their own starts
are given.</p>
</html>"));
end TwoPools;
