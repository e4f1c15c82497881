within GlucoFMU;
package Examples "Models that can be simulated as they stand"
  extends Icons.Example;
  annotation (Documentation(info="<html>
<p>Each has a stored result in <code>Resources/ReferenceResults</code>, which the tests compare with
a new simulation. They need no other library.</p>
</html>"));
end Examples;
