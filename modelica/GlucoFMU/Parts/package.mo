within GlucoFMU;
package Parts "Pieces of physiology from which patients are built"
  extends Icons.Package;
  annotation (Documentation(info="<html>
<p>A part has no connectors. Its inputs are bound where it is declared, so that a patient reads like
its paper:</p>
<pre>Parts.Lag sensorSite(k=1/10, yStart=fastingGlucose, u=plasmaGlucose);</pre>
</html>"));
end Parts;
