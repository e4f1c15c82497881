within GlucoFMU.Interfaces;
partial model PartialPatient "The ports and parameters that every patient has"
  extends Icons.Block;
  InsulinInput insulin(start=0) "Rapid-acting insulin, delivered under the skin"
    annotation (Placement(transformation(extent={{-120,30},{-100,50}})));
  CarbInput carbs(start=0) "Carbohydrate being eaten"
    annotation (Placement(transformation(extent={{-120,-50},{-100,-30}})));
  GlucoseOutput plasmaGlucose(nominal=100) "Glucose in plasma"
    annotation (Placement(transformation(extent={{100,30},{120,50}})));
  GlucoseOutput interstitialGlucose(nominal=100) "Glucose where a sensor sits"
    annotation (Placement(transformation(extent={{100,-50},{120,-30}})));

  parameter Units.BodyMass weight(min=10, max=250) = 70 "Body weight";
  parameter Units.Glucose fastingGlucose(min=40, max=400) = 120
    "Plasma glucose of the steady state in which the patient starts";
  parameter Units.BasalRate basalRate "Pump rate that holds fastingGlucose; a patient binds it";
  annotation (
    Icon(graphics={
      Ellipse(extent={{-22,42},{22,86}}, lineColor={95,95,95},
        fillColor={95,95,95}, fillPattern=FillPattern.Solid),
      Rectangle(extent={{-42,-42},{42,36}}, radius=22, lineColor={95,95,95},
        fillColor={95,95,95}, fillPattern=FillPattern.Solid),
      Ellipse(extent={{-13,-16},{13,10}}, lineColor={255,255,255},
        fillColor={190,30,45}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>Extend this for new physiology. Give equations for the two outputs, bind <code>basalRate</code>,
and start in the steady state that it holds at <code>fastingGlucose</code>. The model then runs in
every command of glucofmu.</p>
<p>A patient may add the inputs <code>longActing</code> (U/min), <code>glucagon</code> (ug/min),
<code>fastCarbs</code>, <code>fat</code> and <code>protein</code> (g/min), <code>exercise</code> and
<code>anaerobic</code> (fractions of maximal oxygen uptake), and the factors
<code>sensitivity</code>, <code>liverOutput</code> and <code>mealSpeed</code> (1 at rest). A master
finds them by name.</p>
</html>"));
end PartialPatient;
