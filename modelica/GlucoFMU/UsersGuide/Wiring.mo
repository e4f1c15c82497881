within GlucoFMU.UsersGuide;
class Wiring "Connectors and optional inputs"
  extends Icons.Information;
  annotation (Documentation(info="<html>
<p>A patient needs two wires: <code>insulin</code> in U/min, and <code>carbs</code> in g/min. With
no insulin, a type 1 patient's glucose climbs. To hold it, feed <code>basalRate/60</code>.</p>
<pre>connect(pump.insulin, patient.insulin);
connect(meals.carbs, patient.carbs);
connect(patient.interstitialGlucose, sensor.interstitialGlucose);</pre>
<p>The connectors fit the Standard Library's <code>RealInput</code> and <code>RealOutput</code>, so
the blocks of <code>Modelica.Blocks</code> can drive a patient. No wire converts a unit, and
OpenModelica accepts a wire between two different quantities. So match the colours: a violet basal
rate in U/h must pass a <a href=\"modelica://GlucoFMU.Devices.Pump\">Pump</a> before it reaches a
blue input.</p>
<h4>Optional inputs</h4>
<p>The <a href=\"modelica://GlucoFMU.Interfaces.OptionalInputs\">ten inputs</a> along a patient's
lower edge, and a pump's <code>bolusRate</code>, may be left alone. To drive one, such as
<code>exercise</code>, either give it an expression:</p>
<pre>GlucoFMU.Patients.Hovorka patient(exercise=run.y);</pre>
<p>or draw wires to the connector <code>exerciseIn</code>. A graphical editor counts them in
<code>nExerciseIn</code>; in text, set that yourself:</p>
<pre>  GlucoFMU.Patients.Hovorka patient(nExerciseIn=1);
equation
  connect(run.y, patient.exerciseIn[1]);</pre>
<p>Several wires add up. Those of the factors <code>sensitivity</code>, <code>liverOutput</code> and
<code>mealSpeed</code> multiply. An expression replaces the wires.</p>
</html>"));
end Wiring;
